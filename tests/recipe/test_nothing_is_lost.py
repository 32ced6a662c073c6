"""What a user made or trained stays, and nothing is pruned before its successor is there."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import voxstage
from tests.peers.places import ROOT
from tests.peers.schedulers import wait_for
from tests.support import (
    assert_same_vectors,
    computed,
    contents,
    data_dir,
    experiment,
    recipe,
    run,
    synthetic_folder,
    table,
    vectors,
    write_audio,
)
from voxstage.backups import back_up
from voxstage.cli.run_options import RunOptions
from voxstage.corpus.synthetic import utterance
from voxstage.kaldi.models import read_array

pytestmark = pytest.mark.slow
RELEASED = ROOT / "tests/released"
STATS = ("--extractor", "mfcc-stats")


def default_tag(tmp_path, **changes):
    words = {name: str(value).lower() for name, value in vars(RunOptions()).items()}
    words |= {
        "data": tmp_path / "audio",
        "work": tmp_path,
        "extractor": "train-ecapa",
        "task": "speaker",
        "cmd": "run.pl",
    }
    words |= {"device": "auto", "feature_conf": ROOT / "conf/fbank.conf", "vad_conf": ROOT / "conf/vad.conf"}
    return RunOptions.parse({name: str(value) for name, value in (words | changes).items()}).name


def test_runs_that_differ_in_their_results_get_different_default_tags(tmp_path, audio):
    files = {"a": "x y\n", "copy": "x y\n", "b": "x z\n", "fbank": "--num-mel-bins=40\n", "train": "--epochs=1\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    changes = [
        {},
        {"trials": tmp_path / "a"},
        {"trials": tmp_path / "b"},
        {"feature_conf": tmp_path / "fbank"},
        {"train_config": tmp_path / "train"},
        *({name: audio / "s0"} for name in ("noise", "rirs", "train", "enroll")),
        *({name: 64} for name in ("num_gauss", "ivector_dim", "channel")),
        *({name: "true"} for name in ("cmvn", "vad", "adapt", "use_feats")),
        {"backend": "plda"},
        {"precision": "int8"},
    ]
    tags = [default_tag(tmp_path, **change) for change in changes]
    assert len(set(tags)) == len(changes)
    assert default_tag(tmp_path, trials=tmp_path / "copy", nj=7, device="cpu", stop_stage=3) == tags[1]


def test_another_trial_list_from_stage_6_keeps_both_results_and_the_edits(tmp_path, audio):
    words = "run.sh", "--work", tmp_path, "--data", audio, *STATS
    first = experiment(run(*words))
    scores = (first / "scores").read_text()
    prepared = tmp_path / f"data/{first.name}.prepared/data"
    (prepared / "utt2spk").write_text((prepared / "utt2spk").read_text().replace("s2-2 s2\n", ""))
    run("utils/fix_data_dir.sh", prepared)
    (trials := tmp_path / "trials").write_text("s0-0 s0-1 target\ns0-0 s1-1 nontarget\n")
    result = run(*words, "--trials", trials, "--stage", 6)
    assert (computed(result, "features"), computed(result, "extract")) == (0, 0)
    assert (first / "scores").read_text() == scores
    assert len((experiment(result) / "scores").read_text().splitlines()) == 2
    assert len(table(experiment(result) / "utt2spk")) == 8


def test_a_store_finds_its_model_when_that_is_replaced_or_moved(tmp_path):
    work = tmp_path / "work"
    audio = synthetic_folder(tmp_path / "audio")
    recipe(work, audio, "--stop-stage", 2)
    store = voxstage.Store(work / "voices.db", work / "exp/t/extractor")
    store.enroll("ann", [audio / "s0/0.wav"])
    score = store.verify("ann", audio / "s0/1.wav").score
    (conf := tmp_path / "mfcc.conf").write_text("--num-ceps=20\n")
    assert "is now in" in recipe(work, audio, "--stop-stage", 2, "--mfcc-config", conf).text
    assert voxstage.load(work / "exp/t/extractor").dim == 38
    assert voxstage.Store(work / "voices.db").verify("ann", audio / "s0/1.wav").score == score
    moved = work.rename(tmp_path / "moved")
    assert voxstage.Store(moved / "voices.db").verify("ann", audio / "s0/1.wav").score == score

    lonely = (moved / "voices.db").rename(tmp_path / "voices.db")
    with pytest.raises(voxstage.VoxstageError, match="new place with --extractor"):
        voxstage.Store(lonely).verify("ann", audio / "s0/1.wav")
    voxstage.Store(lonely, moved / "exp/t/extractor/.backup/1").enroll("bob", [audio / "s1/0.wav"])
    assert voxstage.Store(lonely).verify("ann", audio / "s0/1.wav").score == score


def test_copies_of_the_extractor_and_the_back_end_work(tmp_path, audio, exp):
    model = shutil.copytree(RELEASED / "ecapa", tmp_path / "model")
    recipe(tmp_path, audio, "--vad", "false", "--stop-stage", 5, extractor=model)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    subprocess.run(["cp", "-r", exp / "extractor", exp / "backend", elsewhere], check=True)
    wanted = vectors(exp / "embedding.scp")["s0-0"]
    shutil.rmtree(tmp_path / "exp")
    np.testing.assert_allclose(
        voxstage.load(elsewhere / "extractor").embed_files([audio / "s0/0.wav"])[0], wanted, atol=1e-5
    )
    assert json.loads((elsewhere / "backend/backend.json").read_text())["kind"] == "cosine"
    shutil.rmtree(model)
    with pytest.raises(voxstage.VoxstageError, match="voxstage pack"):
        voxstage.load(elsewhere / "extractor")


def test_an_experiment_of_the_first_release_is_taken_over_without_a_write_through_its_links(tmp_path, audio, exp):
    model = shutil.copytree(RELEASED / "ivector", exp / "ivector")
    shutil.copytree(RELEASED / "backend", exp / "backends/plda_as-norm")
    (exp / "extractor").symlink_to("ivector")
    (exp / "backend").symlink_to("backends/plda_as-norm")
    (exp / "archives").mkdir()
    (exp / "archives/embedding.0123456789ab.ark").write_bytes(b"old")
    (exp / "embedding.ark").symlink_to("archives/embedding.0123456789ab.ark")
    (exp / "settings.json").write_text('{"data": "audio"}')
    recipe(tmp_path, audio, "--stop-stage", 5)
    assert contents(model) == contents(RELEASED / "ivector")
    assert contents(exp / "backends/plda_as-norm") == contents(RELEASED / "backend")
    assert (exp / "archives/embedding.0123456789ab.ark").read_bytes() == b"old"
    assert voxstage.load(exp / "extractor").dim == 78


def test_embed_keeps_earlier_files(tmp_path, audio):
    out, lines = tmp_path / "out", [f"u{index} {audio}/s0/{index}.wav" for index in range(3)]
    listing = data_dir(tmp_path / "d", wav_scp=lines[:2]) / "wav.scp"
    run("voxstage", "embed", listing, out, *STATS)
    wanted = contents(out, "*.npy")
    data_dir(tmp_path / "d", wav_scp=lines)
    run("voxstage", "embed", listing, out, *STATS, "--cmd", "rum.pl", status=1)
    (slow := tmp_path / "slow.pl").write_text(f"#!/bin/sh\ntouch {tmp_path}/waiting\nexec sleep 60\n")
    slow.chmod(0o755)
    process = subprocess.Popen(
        [Path(sys.executable).with_name("voxstage"), "embed", listing, out, *STATS, "--cmd", slow]
    )
    wait_for((tmp_path / "waiting").exists)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 130
    assert contents(out, "*.npy") == wanted
    data_dir(tmp_path / "d", wav_scp=lines[2:])
    assert "2 other files" in run("voxstage", "embed", listing, out, "--extractor", RELEASED / "ivector").text
    assert contents(out, "*.npy").items() > wanted.items()


@pytest.mark.parametrize("tool", ["embed", "extract_embeddings", "make_mfcc", "run.sh", "diarize"])
def test_audio_that_is_not_mounted_costs_nothing(tmp_path, tool):
    audio = synthetic_folder(tmp_path / "disk", 2, 1)
    data, out = data_dir(tmp_path / "d", wav_scp=[f"u{n} {audio}/s{n}/0.wav" for n in range(2)]), tmp_path / "out"
    words, kept = {
        "embed": (["voxstage", "embed", data / "wav.scp", out, *STATS], "out/*.npy"),
        "extract_embeddings": (["steps/extract_embeddings.sh", "mfcc-stats", data, out], "out/*embedding.*"),
        "make_mfcc": (["steps/make_mfcc.sh", data], "d/feats.scp"),
        "run.sh": (["run.sh", "--work", out, "--data", data, *STATS, "--stop-stage", 3], "out/*/*/**/*.scp"),
        "diarize": (["steps/diarize.sh", "--speech", "energy", "mfcc-stats", data, out], "out/rttm"),
    }[tool]
    run(*words)
    wanted = contents(tmp_path, kept)
    assert all(wanted.values()) and wanted
    (audio / "s1").rename(tmp_path / "away")
    assert "no such file" in run(*words, status=1).text
    assert contents(tmp_path, kept) == wanted
    (tmp_path / "away").rename(audio / "s1")
    assert set(re.findall(r": (\d+) computed", run(*words).text)) == {"0"}
    assert contents(tmp_path, kept) == wanted


def test_a_step_writes_only_its_own_files(tmp_path):
    audio, found = synthetic_folder(tmp_path / "audio", 3, 3), tmp_path / "vectors"
    run("steps/extract_embeddings.sh", RELEASED / "ivector", audio, found)
    run("steps/train_lda.sh", "--dim", 2, found, ours := tmp_path / "ours")
    run("steps/train_plda.sh", found, ours, ours)
    kaldis = shutil.copytree(ours, tmp_path / "kaldis", ignore=shutil.ignore_patterns("backend.json", ".*"))
    before = contents(kaldis)
    for folder in (ours, kaldis):
        run("steps/compute_mean.sh", found, folder)
        assert all((folder / name).read_bytes() == before[name] for name in ("plda", "transform.mat"))
    assert "plda: EER" in run("steps/score.sh", ours, found, tmp_path / "scores").stdout
    raw = np.mean(list(vectors(found / "embedding.scp").values()), axis=0)  # as Kaldi's files expect it
    np.testing.assert_allclose(read_array(kaldis / "mean.vec", 8), raw, atol=1e-5)
    assert contents(kaldis / ".backup/1") == before
    assert "does not use" in run("steps/train_backend.sh", "--kind", "lda", found, kaldis).text
    assert (kaldis / "plda").read_bytes() == before["plda"]

    means = vectors(found / "spk_embedding.scp")
    (found / "utt2lang").write_text("".join(f"{utt} en\n" for utt in table(found / "utt2spk")))
    run("steps/average_embeddings.sh", "--group-by", "lang", found)
    assert_same_vectors(vectors(found / "spk_embedding.scp"), means, 0)


@pytest.mark.parametrize(
    "words",
    [
        "diarize --extractor mfcc-stats --out 0.wav 1.wav 2.wav",
        "diarize --extractor mfcc-stats --out x.rttm --report 0.wav 1.wav",
        "diarize --extractor mfcc-stats --out notes.txt 1.wav",
        f"export {RELEASED}/ecapa 0.wav",
        "enroll --extractor mfcc-stats --store 0.wav ann 1.wav",
    ],
)
def test_an_output_never_overwrites_a_file_of_another_kind(audio, words):
    (audio / "s0/notes.txt").write_text("my notes\n")
    before = contents(audio)
    run("voxstage", *words.split(), cwd=audio / "s0", status=1)
    assert contents(audio) == before


def test_replaced_tables_and_exports_are_backed_up(tmp_path, audio):
    mine = data_dir(tmp_path / "mine", wav_scp=["a a.wav"], utt2spk=["a ann"])
    before = contents(mine)
    run("local/prepare_data.sh", audio, mine)
    assert contents(mine / ".backup/1") == before
    run("voxstage", "export", RELEASED / "ecapa", tmp_path / "model.onnx")
    first = (tmp_path / "model.onnx").read_bytes()
    run("voxstage", "export", RELEASED / "xvector", tmp_path / "model.onnx")
    assert (tmp_path / ".backup/1/model.onnx").read_bytes() == first


def test_a_calibration_that_fails_keeps_its_work(tmp_path):
    others = synthetic_folder(tmp_path / "others", 6, 2)
    (others / "s0/bad.wav").write_bytes(b"not audio")
    words = "voxstage", "calibrate", "--store", tmp_path / "voices.db", *STATS, others
    listed = Path(re.search(r"listed in (\S+)\. ", run(*words, status=1).text)[1])
    assert list(table(listed)) == ["s0-bad"]
    assert listed.parent.stat().st_mode & 0o077 == 0  # it holds voiceprints
    write_audio(others / "s0/bad.wav", utterance(0, 9))
    assert computed(run(*words), "extract") == 1
    assert not listed.parent.exists()


def test_an_edited_list_of_features_is_kept_when_it_is_written_anew(tmp_path, audio, prepared):
    recipe(tmp_path, audio, "--stop-stage", 1)
    computed_vad = table(prepared / "vad.scp")
    edit = "".join(f"{utt} {computed_vad['s0-0']}\n" for utt in computed_vad)
    (prepared / "vad.scp").write_text(edit)
    result = recipe(tmp_path, audio, "--stage", 1, "--stop-stage", 1)
    assert f"a copy is in {prepared}/.backup" in result.text
    assert (prepared / ".backup/vad.scp").read_text() == edit
    assert table(prepared / "vad.scp") == computed_vad


def test_a_backup_that_was_cut_off_does_not_stop_the_next_run(tmp_path, audio, prepared, monkeypatch):
    recipe(tmp_path, audio, "--stop-stage", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copy2", Mock(side_effect=KeyboardInterrupt))
        back_up(prepared, ["utt2spk"])
    assert computed(recipe(tmp_path, audio, "--stop-stage", 1), "features") == 9
