"""Whatever stops a run, the next plain one ends with the outputs of an undisturbed run."""

import os
import random
import signal
import subprocess
import time

import kaldiio
import numpy as np
import pytest

from tests.peers.places import ROOT, Missing
from tests.peers.schedulers import wait_for
from tests.support import assert_same_vectors, computed, data_dir, recipe, run, synthetic_folder, vectors

pytestmark = pytest.mark.slow
OPTIONS = ("--nj", "2", "--num-gauss", "4")
OUTPUTS = ("num_utts.ark", "utt2spk", "skipped", "extractor/final.ie", "extractor/final.ubm")


def start(work, data, *words, extractor="ivector"):
    command = [ROOT / "run.sh", "--work", work, "--tag", "t", "--data", data, "--extractor", extractor, *words]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)


def outputs(work):
    exp = work / "exp/t"
    numbers = {name: dict(kaldiio.load_ark(str(exp / name))) for name in ("embedding.ark", "spk_embedding.ark")}
    rows = map(str.split, (exp / "scores").read_text().splitlines())
    numbers["scores"] = {(left, right): np.float64(score) for left, right, score in rows}
    return {name: (exp / name).read_bytes() for name in OUTPUTS}, numbers


def assert_same_outputs(work, wanted):
    """After a kill the rest come in other batches, which changes an i-vector's last bits as another nj does."""
    files, numbers = outputs(work)
    assert [name for name in OUTPUTS if files[name] != wanted[0][name]] == []
    for name, values in numbers.items():
        assert_same_vectors(values, wanted[1][name])


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    root = tmp_path_factory.mktemp("undisturbed")
    data, started = synthetic_folder(root / "audio", 4, 3), time.monotonic()
    recipe(root, data, *OPTIONS, extractor="ivector")
    return data, outputs(root), time.monotonic() - started


def test_sigkill_at_thirty_seeded_moments(undisturbed, tmp_path):
    (data, wanted, seconds), rng, kills, rounds = undisturbed, random.Random(0), 0, 0
    while kills < 30:
        work, rounds = tmp_path / str(rounds), rounds + 1
        while kills < 30:  # each run gets a little further, so the kills fall in every stage
            process = start(work, data, *OPTIONS)
            try:
                assert process.wait(rng.uniform(0.05, 0.25) * seconds) == 0
                break
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                kills += 1
            for scp in work.rglob("*.scp"):
                assert scp.name == "wav.scp" or vectors(scp)  # whatever is there is whole
        recipe(work, data, *OPTIONS, extractor="ivector")
        assert_same_outputs(work, wanted)
        assert not [path for path in work.rglob("*") if path.match(".*.draft") or path.match("partial.*")]


def test_a_lost_alignment_job_does_not_change_the_model(undisturbed, tmp_path):
    data, wanted, _ = undisturbed
    (launcher := tmp_path / "lossy.pl").write_text(f"""#!/usr/bin/env bash
        [[ $* != */post.JOB.log* ]] || set -- "${{@/JOB=1:2/JOB=2:2}}"
        exec {ROOT}/utils/run.pl --num-threads 1 "$@"
    """)
    launcher.chmod(0o755)
    text = recipe(tmp_path, data, *OPTIONS, "--cmd", launcher, extractor="ivector", status=1).text
    assert "post: 1 of 2 jobs failed" in text
    recipe(tmp_path, data, *OPTIONS, extractor="ivector")
    assert_same_outputs(tmp_path, wanted)


def test_a_full_disk(undisturbed, tmp_path):
    data, wanted, _ = undisturbed
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", tmp_path], capture_output=True, check=False
    ).returncode:
        raise Missing("needs the right to mount a small file system")
    try:
        for size in ("64k", "400k", "900k", "1400k"):
            subprocess.run(["mount", "-o", f"remount,size={size}", tmp_path], check=True)
            text = recipe(tmp_path, data, *OPTIONS, extractor="ivector", status=1).text
            assert "No space left" in text or "disk is full" in text, text
        subprocess.run(["mount", "-o", "remount,size=100m", tmp_path], check=True)
        recipe(tmp_path, data, *OPTIONS, extractor="ivector")
        assert_same_outputs(tmp_path, wanted)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_second_run_is_refused_and_a_dead_one_blocks_nobody_and_loses_nothing(tmp_path):
    audio = synthetic_folder(tmp_path / "audio", 1, 3) / "s0"
    # It stands in for a decoder. The second file takes long enough for the work to be saved, and the third waits.
    (decoder := tmp_path / "sox").write_text(f"""#!/bin/sh
        case $1 in
            */1.wav) sleep 1.1 ;;
            */2.wav) touch {tmp_path}/waiting; until [ -d {tmp_path}/open ]; do sleep 0.1; done ;;
        esac
        exec cat "$1"
    """)
    decoder.chmod(0o755)
    data = data_dir(tmp_path / "d", wav_scp=[f"u{index} {decoder} {audio}/{index}.wav |" for index in range(3)])
    first = start(tmp_path, data, "--nj", "1", extractor="mfcc-stats")
    wait_for((tmp_path / "waiting").exists)
    assert "running" in run("voxstage", "status", tmp_path / "exp/t").stdout
    assert "another run" in recipe(tmp_path, data, status=1).text
    first.kill()  # the shell alone: what it started must follow
    first.wait()
    wait_for(lambda: "interrupted" in run("voxstage", "status", tmp_path / "exp/t").stdout)
    (tmp_path / "open").mkdir()
    assert computed(recipe(tmp_path, data), "features") == 1
