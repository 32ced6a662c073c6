"""Work belongs to its content: nothing is computed twice, and no change goes unseen."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import voxstage
from tests.support import (
    assert_same_vectors,
    computed,
    contents,
    data_dir,
    experiment,
    recipe,
    run,
    states,
    synthetic_folder,
    vectors,
    write_audio,
)
from voxstage.corpus.synthetic import utterance

pytestmark = pytest.mark.slow
VECTORS = ("--stop-stage", 3)


def work_done(result):
    return computed(result, "features"), computed(result, "extract")


def alone(path):
    return voxstage.load("mfcc-stats").embed_files([path])[0]


def test_another_tag_a_chmod_and_a_linked_or_moved_corpus_compute_nothing(tmp_path, audio, exp):
    assert work_done(recipe(tmp_path, audio, *VECTORS)) == (9, 9)
    subprocess.run(["chmod", "-R", "g+w", tmp_path], check=True)
    assert states(exp)[:4] == ["done"] * 4
    assert "Stage" not in recipe(tmp_path, audio, *VECTORS).text
    subprocess.run(["cp", "-al", audio, tmp_path / "linked"], check=True)
    (tmp_path / "linked/s0").rename(tmp_path / "linked/renamed")
    assert work_done(recipe(tmp_path, tmp_path / "linked", *VECTORS, "--tag", "other")) == (0, 0)
    np.testing.assert_array_equal(
        *(vectors(tmp_path / f"exp/{tag}/embedding.scp")[utt] for tag, utt in (("t", "s0-1"), ("other", "renamed-1")))
    )
    by_hand = run("steps/extract_embeddings.sh", "mfcc-stats", audio, tmp_path / "exp/by_hand")
    assert computed(by_hand, "extract") == 0


def test_a_trained_model_serves_another_tag_and_a_moved_or_copied_project(tmp_path):
    first = tmp_path / "first"
    synthetic_folder(first / "audio", 4, 3)

    def run_in(work, *words):
        words = "--work", ".", "--data", "audio", "--extractor", "ivector", "--num-gauss", 4, *words
        return run("run.sh", *words, cwd=work)

    exp = experiment(run_in(first)).relative_to(first)
    wanted = {name: (first / exp / name).read_bytes() for name in ("extractor/final.ie", "embedding.ark", "scores")}
    results = [run_in(first, "--tag", "second")]
    moved = first.rename(tmp_path / "moved")
    assert "moved" in states(moved / exp)[0]
    run("voxstage", "clean", moved)  # which must see what is in use, though the scp files still name the old place
    results.append(run_in(moved))
    copied = shutil.copytree(moved, tmp_path / "copied")
    shutil.rmtree(moved)
    results.append(run_in(copied))
    for result in results:
        assert work_done(result) == (0, 0)
        assert "iteration" not in result.text
    assert experiment(results[-1]) == copied / exp
    for folder in (copied / exp, copied / "exp/second"):
        assert {name: (folder / name).read_bytes() for name in wanted} == wanted
    assert len(vectors(copied / exp / "embedding.scp")) == len(vectors(copied / exp / "spk_embedding.scp")) * 3
    assert not list(copied.rglob(".backup"))


def test_experiments_at_the_same_time(tmp_path):
    audio = synthetic_folder(tmp_path / "audio", 6, 5)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda tag: recipe(tmp_path, audio, *VECTORS, "--tag", tag, "--nj", 2), "abcd"))
    recipe(tmp_path.with_name(f"{tmp_path.name}_alone"), audio, *VECTORS)
    wanted = vectors(tmp_path.with_name(f"{tmp_path.name}_alone") / "exp/t/embedding.scp")
    run("voxstage", "clean", tmp_path)
    for tag in "abcd":
        assert_same_vectors(vectors(tmp_path / "exp" / tag / "embedding.scp"), wanted, 0)


def test_a_raised_revision_computes_again(tmp_path, audio, exp):
    recipe(tmp_path, audio, *VECTORS)
    (tmp_path / "sitecustomize.py").write_text(
        "from voxstage.jobs.revisions import REVISIONS\nREVISIONS['vectors'] += 1\n"
    )
    assert work_done(recipe(tmp_path, audio, *VECTORS, env=os.environ | {"PYTHONPATH": str(tmp_path)})) == (0, 9)


def test_a_subset_outlives_changes_to_its_parent(tmp_path, audio):
    run("local/prepare_data.sh", audio, parent := tmp_path / "parent")
    run("steps/make_mfcc.sh", parent)
    run("utils/subset_data_dir.sh", "--first", parent, 2, subset := tmp_path / "subset")
    wanted = vectors(subset / "feats.scp")
    shutil.rmtree(audio / "s0")
    run("local/prepare_data.sh", audio, parent)
    run("steps/make_mfcc.sh", parent)
    assert len(vectors(parent / "feats.scp")) == 6
    assert_same_vectors(vectors(subset / "feats.scp"), wanted, 0)
    assert "freed 0 B" not in run("voxstage", "clean", parent).stdout  # the third utterance of s0
    assert_same_vectors(vectors(subset / "feats.scp"), wanted, 0)


def test_audio_that_changes_behind_a_command_or_a_link(tmp_path):
    names = "variable", "folder", "glob", "script", "link"
    for index, name in enumerate(names):
        write_audio(tmp_path / f"sub/{name}.wav", utterance(index, 0)[:32000])
    (tmp_path / "link.wav").symlink_to("sub/link.wav")
    (tmp_path / "play.sh").write_text("cat sub/script.wav")
    entries = (
        "cat $CORPUS/variable.wav |",
        "cd sub && cat folder.wav |",
        "cat sub/gl*.wav |",
        "sh play.sh |",
        "link.wav",
    )
    data = data_dir(tmp_path / "d", wav_scp=map(" ".join, zip(names, entries, strict=True)))

    def rerun():
        return computed(recipe(tmp_path, data, *VECTORS, cwd=tmp_path, env=os.environ | {"CORPUS": "sub"}), "extract")

    assert rerun() == 5
    assert rerun() == 0
    for index, name in enumerate(names):
        old, new = tmp_path / f"sub/{name}.wav", tmp_path / f"sub/{'other' if name == 'link' else name}.wav"
        times = old.stat().st_atime_ns, old.stat().st_mtime_ns
        os.utime(write_audio(new, utterance(index, 1)[:32000]), ns=times)
    (tmp_path / "link.wav").unlink()
    (tmp_path / "link.wav").symlink_to("sub/other.wav")
    assert rerun() == 5
    for name, vector in vectors(tmp_path / "exp/t/embedding.scp").items():
        np.testing.assert_allclose(
            vector, alone(tmp_path / f"sub/{'other' if name == 'link' else name}.wav"), atol=1e-4
        )


def test_audio_that_changes_while_a_job_waits_is_kept_under_no_key(tmp_path, audio):
    original = (audio / "s0/0.wav").read_bytes()
    (late := tmp_path / "late.pl").write_text(f'#!/bin/sh\ncp {audio}/s1/0.wav {audio}/s0/0.wav\nexec run.pl "$@"\n')
    late.chmod(0o755)
    words = "steps/extract_embeddings.sh", "mfcc-stats", audio, tmp_path / "out"
    assert "changed while the run was under way" in run(*words, "--cmd", late, status=1).text
    (audio / "s0/0.wav").write_bytes(original)
    assert computed(run(*words), "extract") == 1
    np.testing.assert_allclose(vectors(tmp_path / "out/embedding.scp")["s0-0"], alone(audio / "s0/0.wav"), atol=1e-4)


@pytest.mark.parametrize(("kind", "redone"), [("features", (1, 0)), ("vectors", (0, 1))])
def test_damaged_archives_are_noticed(tmp_path, audio, exp, prepared, kind, redone):
    recipe(tmp_path, audio, *VECTORS)
    wanted = contents(exp, "embedding.ark"), vectors(prepared / "feats.scp"), vectors(exp / "embedding.scp")
    archive = next(tmp_path.glob(f"cache/{kind}/*/*.ark"))
    times = archive.stat().st_atime_ns, archive.stat().st_mtime_ns
    with archive.open("r+b") as stream:
        stream.seek(60)
        stream.write(bytes(40))
    os.utime(archive, ns=times)
    if kind == "vectors":
        assert "missing or damaged" in run("steps/score.sh", "cosine", exp, tmp_path / "out", status=1).text
    assert work_done(recipe(tmp_path, audio, *VECTORS)) == redone
    assert contents(exp, "embedding.ark") == wanted[0]
    assert_same_vectors(vectors(prepared / "feats.scp"), wanted[1], 0)
    assert_same_vectors(vectors(exp / "embedding.scp"), wanted[2], 0)
