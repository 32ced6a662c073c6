import errno
import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.peers.places import ROOT
from tests.support import data_dir, recipe, run, synthetic_folder, vectors
from voxstage.errors import VoxstageError
from voxstage.jobs.launchers.config import Config
from voxstage.jobs.launchers.request import parse
from voxstage.jobs.launchers.schedulers import Slurm, State
from voxstage.jobs.lock import locked


def run_pl(folder, *words, **options):
    return run("utils/run.pl", *words, cwd=folder, **options)


def test_logs_quoting_and_substitution_are_kaldis(tmp_path):
    run_pl(
        tmp_path,
        "--mem",
        "2G",
        "JOB=2:3",
        "-q",
        "all.q",
        "log/a.JOB.log",
        "echo",
        "MYJOBS",
        "a  b",
        'say "x"',
        "|",
        "tr",
        "a",
        "A",
    )
    lines = (tmp_path / "log/a.3.log").read_text().splitlines()
    assert lines[0] == """# echo MY3S "a  b" 'say "x"' | tr a A """
    assert lines[1].startswith("# Started at ")
    assert lines[2:4] == ["#", 'MY3S A  b sAy "x"']
    assert re.fullmatch(r"# Accounting: time=\d+ threads=1", lines[4])
    assert re.fullmatch(r"# Ended \(code 0\) at .*, elapsed time \d+ seconds", lines[5])
    run_pl(tmp_path, "x.log", "false", "|", "cat")


def test_one_failure_stops_no_other_and_pick_reruns_it(tmp_path):
    words = "JOB=1:3", "x.JOB.log", "echo", "JOB", ">>", "ran", ";", "ls", "file.JOB"
    for task in (1, 3):
        (tmp_path / f"file.{task}").touch()
    text = run_pl(tmp_path, *words, status=1).text
    assert "1 / 3 failed, log is in x.*.log" in text
    assert "file.2" in text
    run_pl(tmp_path, "--pick", "incomplete", *words, status=1)
    (tmp_path / "file.2").touch()
    run_pl(tmp_path, "--pick", "failed", *words)
    assert sorted((tmp_path / "ran").read_text().split()) == ["1", "2", "2", "3"]


def test_the_smallest_limit_wins(tmp_path):
    run_pl(
        tmp_path,
        "--max-jobs-run",
        4,
        "-tc",
        1,
        "JOB=1:3",
        "x.JOB.log",
        "mkdir",
        "busy",
        "&&",
        "sleep",
        "0.2",
        "&&",
        "rmdir",
        "busy",
    )


@pytest.mark.parametrize(
    "words", ["JOB=0:2 x.JOB.log true", "JOB=3:2 x.JOB.log true", "JOB=1:2 x.log true", "x.log", "--mem"]
)
def test_bad_command_lines(words):
    with pytest.raises(VoxstageError):
        parse(words.split())


def config(text):
    return Config.parse(Path("q.conf"), enumerate(text.splitlines(), 1))


def test_the_config_grammar():
    parsed = config(
        "command qsub -cwd # why\noption mem=* -l m=$0,r=$0\noption mem=0\n"
        "default gpu=0\noption gpu=0 -q cpu\noption gpu=* -l g=$0"
    )
    assert parsed.submit_line({"mem": "2G"}) == "qsub -cwd -q cpu -l m=2G,r=2G"
    assert parsed.submit_line({"mem": "0", "gpu": "2"}) == "qsub -cwd -l g=2"
    assert parsed.submit_line({"mem": "1;x y"}).endswith(r"r=1\;x\ y")
    with pytest.raises(VoxstageError, match="--colour red"):
        parsed.submit_line({"colour": "red"})
    with pytest.raises(VoxstageError, match="line 2"):
        config("command qsub\nmem 2G")


@given(
    st.lists(
        st.sampled_from(["JOB=1:2", "J=5", "-V", "-pe", "--mem", "-tc", "x.JOB", "", "a b", "=", "JOB=9:"]), max_size=7
    ),
    st.text(),
)
def test_any_command_line_or_config_is_parsed_or_refused(words, text):
    for attempt in (lambda: parse(words).log_pattern in words, lambda: config(f"command x\n{text}").command):
        try:
            assert attempt()
        except VoxstageError as error:
            assert str(error)


def test_parse_options(tmp_path):
    (tmp_path / "c.conf").write_bytes(b"\xef\xbb\xbfnum_jobs=7\r\nname=file\r\n")
    script = f'num_jobs=1 name= flag=false; . {ROOT}/utils/parse_options.sh; echo "$num_jobs|$name|$flag|$*"'

    def parsed(*words):
        result = subprocess.run(
            ["bash", "-euc", script, "x", *words], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        return result.stdout.strip() if result.returncode == 0 else result.stderr

    assert (
        parsed("--name", "$(touch hit) b", "--config", "c.conf", "--flag", "true", "rest")
        == "7|$(touch hit) b|true|rest"
    )
    assert not (tmp_path / "hit").exists()
    assert "true or false" in parsed("--flag", "yes")
    assert "invalid option" in parsed("--other", "1")
    assert "--name value" in parsed("--name=x")


def test_a_job_on_another_slurm_cluster_is_watched_and_cancelled_there(tmp_path, monkeypatch):
    """Several clusters need Slurm's database, so its programs are scripts here."""
    for name, answer in {"squeue": "CLUSTER: far\n7|1|RUNNING|main|None", "scancel": ""}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\n[ "$1" = --clusters=far ] && touch "$0.asked" && echo "{answer}"\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for output in ("Submitted batch job 7 on cluster far\n", "7;far\n"):
        slurm = Slurm()
        assert slurm.submitted(output) == "7"
        assert slurm.query(["7"]) == {("7", 1): (State.RUNNING, "RUNNING")}
    slurm.cancel("7")
    assert (tmp_path / "scancel.asked").exists()


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(VoxstageError, match=f"{tmp_path} is on a file system without flock"), locked(tmp_path):
        pass


@pytest.mark.slow
def test_jobs_get_the_environment_under_a_sites_own_launcher(tmp_path):
    (launcher := tmp_path / "site.pl").write_text(f'#!/bin/bash\nexec env -i PATH="$PATH" {ROOT}/utils/run.pl "$@"\n')
    launcher.chmod(0o755)
    audio = synthetic_folder(tmp_path / "audio", 1, 1)
    data = data_dir(tmp_path / "d", wav_scp=["a cat $CORPUS/s0/0.wav |"])
    recipe(tmp_path, data, "--cmd", launcher, "--stop-stage", 3, env=os.environ | {"CORPUS": str(audio)})
    assert list(vectors(tmp_path / "exp/t/embedding.scp")) == ["a"]
