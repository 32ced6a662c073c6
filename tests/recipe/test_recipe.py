"""run.sh as users meet it: outputs, bad input and reruns."""

import json
import os
import pty
import shutil
import subprocess
import sys

import kaldiio
import numpy as np
import pytest

from tests.peers.places import ROOT
from tests.support import (
    assert_same_vectors,
    computed,
    cosine,
    data_dir,
    experiment,
    recipe,
    run,
    states,
    synthetic_folder,
    table,
    vectors,
    write_audio,
)
from voxstage.corpus.synthetic import utterance

MEANS = ("--stop-stage", 4)


@pytest.mark.slow
def test_the_demo(tmp_path):
    text = run("run.sh", "--work", tmp_path).text
    results = json.loads((tmp_path / "exp/demo/results.json").read_text())
    # It is seeded, and rounding moves it by a few of the 224 target trials at most.
    assert results["eer"] == pytest.approx(0.0536, abs=0.02)
    assert results["held_out"]
    assert str(tmp_path / "exp/demo") in text
    assert "Stage" not in run("run.sh", "--work", tmp_path).text
    other = run(
        "run.sh",
        "--work",
        tmp_path,
        "--data",
        tmp_path / "data/demo/eval",
        "--extractor",
        tmp_path / "exp/demo/extractor",
        *MEANS,
    )
    assert_same_vectors(
        vectors(experiment(other) / "embedding.scp"),
        vectors(tmp_path / "exp/demo/embedding.scp"),
    )


def test_outputs_and_means(tmp_path, audio, exp):
    before = sorted(audio.rglob("*"))
    text = recipe(tmp_path, audio, "--nj", 20).text
    assert "nj lowered from 20 to 9" in text
    assert sorted(audio.rglob("*")) == before
    found, means = vectors(exp / "embedding.scp"), vectors(exp / "spk_embedding.scp")
    mean = sum(vector / np.linalg.norm(vector) for utt, vector in found.items() if utt.startswith("s1"))
    np.testing.assert_allclose(means["s1"], mean / np.linalg.norm(mean) * len(mean) ** 0.5, atol=1e-5)
    assert table(exp / "num_utts.ark") == {"s0": "3", "s1": "3", "s2": "3"}
    scores = [line.split() for line in (exp / "scores").read_text().splitlines()]
    assert len(scores) == 36
    assert all(
        float(score) == pytest.approx(cosine(found[left], found[right]), abs=1e-5) for left, right, score in scores
    )
    feats, vad = (kaldiio.load_scp(str(next(tmp_path.glob(f"data/*/data/{name}.scp")))) for name in ("feats", "vad"))
    voiced = feats["s0-0"][vad["s0-0"] > 0, 1:]
    np.testing.assert_allclose(found["s0-0"], np.concatenate([voiced.mean(0), voiced.std(0)]), atol=1e-3)


@pytest.mark.parametrize("jobs", [1, 5])
def test_silent_and_short_utterances_are_skipped(tmp_path, audio, exp, jobs):
    for name, samples in {
        "s0/zeros": np.zeros(48000),
        "mute/zeros": np.zeros(48000),
        "s1/none": np.zeros(0),
        "s1/seven": np.ones(7) / 4,
    }.items():
        write_audio(audio / f"{name}.wav", samples)
    assert "4 skipped" in recipe(tmp_path, audio, "--nj", jobs, *MEANS).text
    reasons = {utt: reason.split(":")[0] for utt, reason in table(exp / "skipped").items()}
    assert reasons == {
        "mute-zeros": "no speech",
        "s0-zeros": "no speech",
        "s1-none": "too short",
        "s1-seven": "too short",
    }
    assert table(exp / "num_utts.ark") == {"s0": "3", "s1": "3", "s2": "3"}


@pytest.mark.slow
def test_bad_audio_is_named_and_good_work_is_kept(tmp_path, audio, exp):
    (audio / "s0/1.wav").write_bytes((audio / "s0/1.wav").read_bytes()[:9000])
    wav = [f"{path.parent.name}-{path.stem} {path}" for path in audio.glob("*/*")] + [
        "s1-gone /no/such.wav",
        "s2-pipe false |",
    ]
    data = data_dir(tmp_path / "d", wav_scp=wav, utt2spk=[f"{line.split()[0]} {line[:2]}" for line in wav])
    text = recipe(tmp_path, data, status=1).text
    assert all(part in text for part in ("s0-1: ", "truncated", "s1-gone: ", "no such file", "s2-pipe: ", "status 1"))
    assert "failed" in run("voxstage", "status", exp).stdout.splitlines()[1]

    (trials := tmp_path / "trials").write_text("s0-0 s0-2 target\ns0-0 s0-1 target\ns0-0 s1-0 nontarget\n")
    result = recipe(tmp_path, data, "--skip-bad", "true", "--trials", trials)
    assert computed(result, "features") == 3
    assert set(table(exp / "skipped")) == {"s0-1", "s1-gone", "s2-pipe"}
    assert "2 trials, 1 more left out" in result.stdout
    assert json.loads((exp / "results.json").read_text())["protocol"]["skipped_trials"] == 1
    recipe(tmp_path, data, status=1)
    trials.write_text("s0-0 s9-9 target\n")
    assert "s9-9" in recipe(tmp_path, data, "--skip-bad", "true", "--trials", trials, status=1).text
    assert len((exp / "scores").read_text().splitlines()) == 2  # what the last run that succeeded left
    assert states(exp)[0] == "done"  # the key is refused before any work
    assert states(exp)[6].startswith("stale")


@pytest.mark.slow
def test_a_rerun_does_only_what_changed(tmp_path, audio, exp):
    def rerun(*words):
        result = recipe(tmp_path, audio, *MEANS, *words)
        return computed(result, "features"), computed(result, "extract")

    assert rerun("--nj", 4) == (9, 9)
    assert rerun("--nj", 2) == (0, 0)
    stamp = (audio / "s0/0.wav").stat()
    write_audio(audio / "s0/0.wav", utterance(0, 0)[::-1])
    os.utime(audio / "s0/0.wav", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))  # the same size and time
    assert states(exp)[1].startswith("stale (the audio or the archives of")
    assert "start from --stage 1" in recipe(tmp_path, audio, "--stage", 3, status=1).text
    assert rerun("--stage", 1) == (1, 1)
    write_audio(audio / "s3/0.wav", utterance(3, 0))
    shutil.rmtree(audio / "s1")
    assert rerun("--nj", 1) == (1, 1)
    assert list(table(exp / "num_utts.ark")) == ["s0", "s2", "s3"]
    assert [utt for utt, _ in kaldiio.load_ark(str(exp / "embedding.ark"))] == list(table(exp / "utt2spk"))
    recipe(tmp_path / "fresh", audio, *MEANS)
    assert (exp / "embedding.ark").read_bytes() == (tmp_path / "fresh/exp/t/embedding.ark").read_bytes()

    (conf := tmp_path / "mfcc.conf").write_text("# only a comment\n" + (ROOT / "conf/mfcc.conf").read_text())
    assert rerun("--mfcc-config", conf) == (0, 0)
    conf.write_text("--num-ceps=20\n--dither=1\n")
    assert rerun("--mfcc-config", conf) == (7, 7)
    dithered = vectors(exp / "embedding.scp")
    assert rerun("--mfcc-config", conf, "--force", "true", "--nj", 3) == (7, 7)
    assert_same_vectors(vectors(exp / "embedding.scp"), dithered, 0)
    (exp / "embedding.ark").unlink()
    assert rerun("--mfcc-config", conf) == (0, 0)
    assert_same_vectors(dict(kaldiio.load_ark(str(exp / "embedding.ark"))), dithered, 0)


@pytest.mark.slow
def test_segments_labels_and_pipes_are_tracked(tmp_path, audio, exp):
    tables = {
        "wav_scp": [f"a {audio}/s0/0.wav", f"b cat '{audio}/s1/0.wav' |"],
        "segments": ["a1 a 0 1", "a2 a 1 -1", "b1 b 0 1.5"],
        "utt2spk": ["a1 x", "a2 x", "b1 y"],
    }

    def rerun(**changes):
        tables.update(changes)
        return computed(recipe(tmp_path, data_dir(tmp_path / "d", **tables), *MEANS), "extract")

    assert rerun() == 3
    assert rerun(utt2spk=["a1 x", "a2 y", "b1 y"]) == 0
    assert table(exp / "num_utts.ark") == {"x": "1", "y": "2"}
    assert rerun(segments=["a1 a 0 1.1", "a2 a 1 -1", "b1 b 0 1.5"]) == 1
    write_audio(audio / "s1/0.wav", utterance(7, 7))
    assert rerun() == 1


@pytest.mark.slow
def test_existing_features_without_audio(tmp_path, audio, exp):
    run("local/prepare_data.sh", audio, data := tmp_path / "d")
    run("steps/make_mfcc.sh", data, tmp_path / "log", tmp_path / "mfcc")
    (data / "wav.scp").unlink()
    recipe(tmp_path, data, *MEANS)
    recipe(tmp_path / "from_audio", audio, *MEANS)
    assert_same_vectors(vectors(exp / "embedding.scp"), vectors(tmp_path / "from_audio/exp/t/embedding.scp"))


@pytest.mark.slow
def test_a_model_made_from_unknown_features_takes_audio_once_it_is_told_their_options(tmp_path, audio, exp):
    run("local/prepare_data.sh", audio, data := tmp_path / "d")
    run("steps/make_mfcc.sh", data)
    shutil.rmtree(data / "conf")
    recipe(tmp_path, data, "--use-feats", "true", *MEANS)
    words = "steps/extract_embeddings.sh", exp / "extractor", audio, tmp_path / "out"
    assert "Copy the mfcc.conf" in run(*words, status=1).text
    shutil.copy(ROOT / "conf/mfcc.conf", exp / "extractor")
    run(*words)
    assert_same_vectors(vectors(tmp_path / "out/embedding.scp"), vectors(exp / "embedding.scp"))


@pytest.mark.slow
def test_nothing_to_score_ends_well(tmp_path, audio):
    assert "no speaker labels" in recipe(tmp_path, audio / "s0").stdout
    assert "one speaker" in recipe(tmp_path, synthetic_folder(tmp_path / "one", 1)).stdout


def test_names_stay_text(tmp_path):
    odd = tmp_path / "JOB $(touch hit) 'é\" `touch hit`; *"
    write_audio(synthetic_folder(odd / "audio", 2, 2) / "<b>$x^$/$(touch hit);.wav", utterance(5, 0))
    write_audio(odd / "audio/<b>$x^$/<script>.wav", np.zeros(999))
    run("run.sh", "--work", odd / "work", "--data", odd / "audio", "--extractor", "mfcc-stats", cwd=tmp_path)
    report = next(odd.glob("work/exp/*/report.html")).read_text()
    assert not list(tmp_path.rglob("hit"))
    assert "<script>" not in report
    assert "&lt;script&gt;" in report


def test_a_launcher_of_ones_own_is_used_but_not_believed(tmp_path, audio, exp):
    (own := tmp_path / "own.pl").write_text(
        f'#!/bin/sh\necho "$1 $2" >> {tmp_path}/calls\nexec {ROOT}/utils/run.pl "$@"\n'
    )
    own.chmod(0o755)
    recipe(tmp_path, audio, "--cmd", f"{own} --site x", *MEANS)
    assert (tmp_path / "calls").read_text() == "--site x\n" * 3
    (liar := tmp_path / "run.pl").write_text("#!/bin/sh\nexit 0\n")
    liar.chmod(0o755)
    assert "jobs failed" in recipe(tmp_path, audio, "--cmd", liar, "--force", "true", status=1).text


def test_a_terminal_gets_one_bar(tmp_path, audio):
    main, terminal = pty.openpty()
    command = [ROOT / "run.sh", "--work", tmp_path, "--data", audio, "--extractor", "mfcc-stats", "--stop-stage", "1"]
    subprocess.run(["stty", "cols", "80", "rows", "24"], stdin=terminal, check=True)
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    assert "0/9 [" in os.read(main, 65536).decode()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--nj", "many"], "whole number"),
        (["--task", "words"], "speaker or lid"),
        (["--stage", "3"], "start from --stage 0"),
        (["--device", "tpu"], "cuda:N"),
        (["--trials", "/no/such"], "does not exist"),
        (["--cmd", "no-such.pl"], "not on PATH"),
        (["--extractor", "ivector", "--num-gauss", "4096"], "too few"),
        (["--backend", "plda"], "needs --train"),
        (["--extractor", "ecappa"], "no model 'ecappa'"),
    ],
)
def test_bad_options(tmp_path, audio, words, message):
    assert message in recipe(tmp_path, audio, *words, status=1).text


@pytest.mark.slow
def test_planning_never_imports_torch(tmp_path, audio, small_ecapa):
    """Nor does any job of ECAPA's tuned path. Every process of the run notes that it started, and any such import."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        f"def note(word): open({str(tmp_path / 'notes')!r}, 'a').write(f'{{word}} {{sys.orig_argv[3:5]}}\\n')\n"
        "note('start')\n"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'torch' and note('torch'))\n"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    recipe(tmp_path, audio, extractor=small_ecapa, env=env)
    notes = (tmp_path / "notes").read_text()
    assert all(name in notes for name in ("use_model", "make_features", "extract_embeddings", "cli.worker", "score"))
    assert "torch [" not in notes
    subprocess.run([sys.executable, "-c", "import torch"], env=env, check=True)
    assert "torch [" in (tmp_path / "notes").read_text()


@pytest.mark.slow
def test_the_data_gets_the_front_end_that_the_training_features_record(tmp_path, audio, exp):
    (conf := tmp_path / "phone.conf").write_text(
        (ROOT / "conf/mfcc.conf").read_text() + "--low-freq=300\n--high-freq=3400\n"
    )
    run("local/prepare_data.sh", audio, train := tmp_path / "train")
    run("steps/make_mfcc.sh", "--mfcc-config", conf, train)
    (train / "wav.scp").unlink()
    words = "--train", train, "--stop-stage", 3
    recipe(tmp_path, audio, *words)
    wanted = vectors(exp / "train/embedding.scp")
    assert_same_vectors(vectors(exp / "embedding.scp"), wanted)
    assert "--low-freq" in recipe(tmp_path, audio, *words, "--mfcc-config", ROOT / "conf/mfcc.conf", status=1).text
    shutil.rmtree(train / "conf")
    assert "do not record their options" in recipe(tmp_path, audio, *words, status=1).text
    recipe(tmp_path, audio, *words, "--mfcc-config", conf)
    assert_same_vectors(vectors(exp / "embedding.scp"), wanted)


@pytest.mark.slow
def test_a_sites_own_launcher_on_the_path_runs_every_heavy_step(tmp_path, audio):
    (tmp_path / "site").mkdir()
    (own := tmp_path / "site/run.pl").write_text(
        f'#!/bin/sh\necho "$4" >> {tmp_path}/calls\nexec {ROOT}/utils/run.pl "$@"\n'
    )
    own.chmod(0o755)
    env = os.environ | {"PATH": f"{os.environ['PATH']}:{own.parent}"}
    assert "EER" in recipe(tmp_path, audio, env=env).stdout
    logs = [os.path.basename(line).split(".")[0] for line in (tmp_path / "calls").read_text().splitlines()]
    assert logs == [
        "features_data",
        "extract_embeddings",
        "average_embeddings",
        "choose_backend",
        "score",
        "make_report",
    ]
    assert (
        "error: any back end but plain"
        in recipe(tmp_path, audio, "--backend", "plda", "--stage", 5, env=env, status=1).text
    )


def test_the_command_in_a_failed_jobs_log_runs(tmp_path, audio):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif sys.orig_argv[3] == 'voxstage.cli.worker': os._exit(3)\n"
    )
    words = "steps/extract_embeddings.sh", "--nj", 3, "mfcc-stats", audio, tmp_path / "out"
    assert "3 of 3 jobs failed" in run(*words, env=os.environ | {"PYTHONPATH": str(tmp_path)}, status=1).text
    command = (tmp_path / "out/log/extract_embeddings.2.log").read_text().splitlines()[0].removeprefix("# ")
    subprocess.run(["bash", "-c", command], cwd="/", check=True)
    assert computed(run(*words), "extract") == 6
    assert not list(tmp_path.glob("out/log/.plan*"))


@pytest.mark.parametrize(
    ("line", "name"), [("trails=x", "trails"), ("nj=1 dta=x", "dta"), ("train_cmd=queue.pl", "train_cmd")]
)
def test_a_mistyped_name_in_a_config(tmp_path, line, name):
    (tmp_path / "my.conf").write_text(f"{line}\n")
    assert (
        f"'{name}' is not an option"
        in run("run.sh", "--work", tmp_path, "--config", tmp_path / "my.conf", status=1).text
    )
    assert not (tmp_path / "data").exists()


def test_a_config_may_have_variables_of_its_own(tmp_path, audio, prepared):
    (tmp_path / "my.conf").write_text(
        f'corpus={audio.parent}\nexport MINE=1\ndata="${{corpus}}/audio"\ntag=t\nstop_stage=0\n'
    )
    run("run.sh", "--work", tmp_path, "--config", tmp_path / "my.conf", "--config", ROOT / "conf/voxceleb.conf")
    assert len(table(prepared / "utt2spk")) == 9


def test_a_later_stage_is_refused_after_a_change_of_an_earlier_ones_option(tmp_path, audio):
    recipe(tmp_path, audio, "--stop-stage", 3)
    text = recipe(tmp_path, audio, "--stage", 4, "--vad", "false", status=1).text
    assert "stale (--vad changed); start from --stage 2" in text
