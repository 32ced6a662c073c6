import fcntl
import shutil

import numpy as np
import pytest

import voxstage
from tests.peers.places import ROOT
from tests.support import (
    assert_same_vectors,
    computed,
    contents,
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


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.ark"))


def test_clean_frees_what_no_experiment_uses(tmp_path, audio, exp, prepared):
    (conf := tmp_path / "mfcc.conf").write_text("--num-ceps=20\n")
    recipe(tmp_path, audio, *VECTORS, "--tag", "deleted", "--mfcc-config", conf)
    recipe(tmp_path, audio, *VECTORS)
    shutil.rmtree(tmp_path / "exp/deleted")
    shutil.rmtree(audio / "s1")
    recipe(tmp_path, audio, "--stop-stage", 4)
    wanted = {scp: vectors(scp) for scp in (exp / "embedding.scp", prepared / "feats.scp", prepared / "vad.scp")}
    before = contents(tmp_path / "cache")
    promise = run("voxstage", "clean", "--dry-run", cwd=tmp_path).stdout
    assert contents(tmp_path / "cache") == before
    assert run("voxstage", "clean", tmp_path).stdout == promise.replace("would free", "freed").replace(
        "true freed", "true would free"
    )
    needed = sum(values.nbytes for table in wanted.values() for values in table.values())
    assert needed < size(tmp_path / "cache") < 1.01 * needed
    for scp, table in wanted.items():
        assert_same_vectors(vectors(scp), table, 0)
    assert states(exp)[:5] == ["done"] * 5
    assert "Stage" not in recipe(tmp_path, audio, "--stop-stage", 4).text
    assert "freed 0 B" in run("voxstage", "clean", tmp_path).stdout


def test_an_edited_table_still_counts_as_edited_after_clean(tmp_path, audio, prepared):
    recipe(tmp_path, audio, "--stop-stage", 1)
    edit = "".join((prepared / "feats.scp").read_text().splitlines(keepends=True)[:2])
    (prepared / "feats.scp").write_text(edit)
    run("voxstage", "clean", tmp_path)
    assert (prepared / "feats.scp").read_text() != edit  # its entries have moved to a smaller archive
    assert "a copy is in" in recipe(tmp_path, audio, "--stage", 1, "--stop-stage", 1).text
    assert len(vectors(prepared / ".backup/feats.scp")) == 2
    assert len(vectors(prepared / "feats.scp")) == 9


def test_clean_leaves_the_work_of_a_step_that_has_not_finished(tmp_path, audio):
    recipe(tmp_path, audio, *VECTORS)
    write_audio(audio / "s0/new.wav", utterance(0, 9))
    (audio / "s1/0.wav").write_bytes(b"broken")
    recipe(tmp_path, audio, *VECTORS, status=1)
    run("voxstage", "clean", tmp_path)
    (audio / "s1/0.wav").unlink()
    assert computed(recipe(tmp_path, audio, *VECTORS), "features") == 0


def test_clean_is_refused_while_a_step_works(tmp_path, audio):
    recipe(tmp_path, audio, "--stop-stage", 0)
    with (tmp_path / "cache/.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        assert "another run" in run("voxstage", "clean", tmp_path, status=1).text


def test_results_stay_current_without_their_features(tmp_path, exp, prepared):
    audio = synthetic_folder(tmp_path / "audio", 4, 3)

    def rerun(*words):
        return recipe(tmp_path, audio, "--num-gauss", 4, *words, extractor="ivector")

    rerun()
    hidden = audio.rename(tmp_path / "hidden")
    run("voxstage", "clean", tmp_path, "--features", "true")
    assert (prepared / "feats.scp").exists()  # they could not be computed again
    hidden.rename(audio)
    run("voxstage", "clean", tmp_path, "--features", "true")
    assert size(tmp_path / "cache/features") == 0
    assert not (prepared / "feats.scp").exists()
    assert states(exp) == ["done"] * 7
    assert "Stage" not in rerun().text
    assert "iteration 5 of 5" in rerun("--ivector-dim", 2, "--stage", 2).text
    recipe(tmp_path / "fresh", audio, "--num-gauss", 4, "--ivector-dim", 2, extractor="ivector")
    assert contents(exp, "embedding.ark") == contents(tmp_path / "fresh/exp/t", "embedding.ark")
    rerun("--ivector-dim", 2, "--force", "true", "--stage", 1, "--stop-stage", 1)
    assert len(vectors(prepared / "feats.scp")) == 12


def test_a_new_utterance_after_the_features_were_freed(tmp_path, audio, exp):
    recipe(tmp_path, audio, *VECTORS)
    run("voxstage", "clean", tmp_path, "--features")
    write_audio(audio / "s0/new.wav", utterance(0, 9))
    result = recipe(tmp_path, audio, *VECTORS)
    assert (computed(result, "features"), computed(result, "extract")) == (0, 1)
    assert len(vectors(exp / "embedding.scp")) == 10


@pytest.mark.parametrize(
    "kind",
    [
        "an export",
        pytest.param("SpeechBrain's", marks=pytest.mark.slow),
        pytest.param("trained", marks=pytest.mark.slow),
    ],
)
def test_a_packed_experiment_works_elsewhere(request, tmp_path, monkeypatch, kind):
    work, audio = tmp_path / "work", synthetic_folder(tmp_path / "audio")
    work.mkdir()
    if kind == "an export":
        (work / "fbank.conf").write_text("--num-mel-bins=24\n--low-freq=100\n")
        words = "--extractor", shutil.copy(ROOT / "tests/released/ecapa.onnx", work), "--front-end", work / "fbank.conf"
    elif kind == "trained":
        words = "--extractor", "ivector", "--num-gauss", 4
    else:
        words = "--extractor", shutil.copytree(request.getfixturevalue("small_ecapa"), work / "model"), "--vad", "true"
    recipe(work, audio, "--train", synthetic_folder(tmp_path / "train", 4, 3, first=5), "--backend", "plda", *words)
    wanted = {name: vectors(work / "exp/t" / name) for name in ("embedding.scp", "train/spk_embedding.scp")}
    run("voxstage", "pack", work / "exp/t", tmp_path / "packed")
    assert "not empty" in run("voxstage", "pack", work / "exp/t", tmp_path / "packed", status=1).text
    shutil.rmtree(work)
    copy = (tmp_path / "packed").rename(tmp_path / "elsewhere")
    assert not any(path.is_symlink() for path in copy.rglob("*"))
    found = voxstage.load(copy / "extractor").embed_files([audio / "s0/0.wav"])[0]
    np.testing.assert_allclose(found, wanted["embedding.scp"]["s0-0"], atol=1e-4)
    run("steps/score.sh", copy / "backend", copy, tmp_path / "again")
    assert (tmp_path / "again/scores").read_text() == (copy / "scores").read_text()
    monkeypatch.chdir(copy)
    for name, table in wanted.items():
        assert_same_vectors(vectors(name), table, 0)


def test_cleaning_a_copied_project_leaves_the_original_and_its_users_alone(tmp_path, audio):
    recipe(original := tmp_path / "original", audio, "--stop-stage", 1)
    run("utils/subset_data_dir.sh", "--first", original / "data/t.prepared/data", 2, subset := tmp_path / "subset")
    before = contents(original), contents(subset)
    run("voxstage", "clean", copy := shutil.copytree(original, tmp_path / "copy"), "--features")
    assert (contents(original), contents(subset)) == before
    shutil.rmtree(copy)
    shutil.rmtree(original / "data")
    wanted = vectors(subset / "feats.scp")
    run("voxstage", "clean", original)
    assert_same_vectors(vectors(subset / "feats.scp"), wanted, 0)
    assert size(original / "cache") < 1.1 * sum(frames.nbytes for frames in wanted.values())
