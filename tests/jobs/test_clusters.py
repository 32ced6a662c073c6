"""queue.pl and slurm.pl on the real schedulers."""

import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from tests.peers.places import ROOT
from tests.peers.schedulers import MAX_ARRAY, GridEngine, Slurm, running, wait_for
from tests.support import assert_same_vectors, recipe, synthetic_folder, vectors

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[Slurm, GridEngine])
def cluster(request):
    with tempfile.TemporaryDirectory() as folder:  # munge wants a short path that all may enter
        Path(folder).chmod(0o755)
        with running(request.param, Path(folder)) as started:
            yield started


@pytest.fixture
def launch(cluster, tmp_path):
    yield lambda *words, **options: cluster.start(ROOT / "utils" / cluster.launcher, *words, cwd=tmp_path, **options)
    wait_for(lambda: not cluster.jobs())  # no job is ever left behind


def finish(process):
    return process.communicate(timeout=120)[0], process.returncode


def test_an_array_above_the_size_limit_with_one_failure(launch, tmp_path):
    script = "echo with status 0; echo task JOB; [ JOB != 6 ] || exit 100"
    output, status = finish(launch(f"JOB=2:{MAX_ARRAY + 3}", "a b/log/x.JOB.log", "bash", "-c", script))
    assert status == 1
    assert "1 / 6 failed" in output
    assert "| task 6" in output
    for task in range(2, MAX_ARRAY + 4):
        lines = (tmp_path / f"a b/log/x.{task}.log").read_text().splitlines()
        assert lines[0].startswith("# Running on")
        assert lines[-3] == f"task {task}"
        assert lines[-1].endswith(f"with status {100 if task == 6 else 0}")
    assert (tmp_path / "a b/q/x.sh").exists()


def test_options_reach_the_scheduler_and_an_interrupt_cancels(cluster, launch, tmp_path):
    process = launch("--mem", "200M", "--num-threads", 2, "--max-jobs-run", 1, "JOB=1:3", "log/x.JOB.log", "sleep", 200)
    wait_for((tmp_path / "log/x.1.log").exists)
    description = cluster.describe(cluster.jobs()[0])
    assert all(mark in description for mark in cluster.request_marks), description
    process.send_signal(signal.SIGINT)
    assert finish(process)[1] == 2
    assert not (tmp_path / "log/x.2.log").exists()


def test_a_refused_submission_is_explained(launch):
    output, status = finish(launch("--gpu", 1, "log/x.log", "true"))
    assert status == 1
    assert "refused" in output
    assert "gpu" in output


def test_killed_and_lost_tasks_are_retried_a_bounded_number_of_times(launch, tmp_path):
    (tmp_path / "task.sh").write_text("""
        echo $1 >> attempts; echo last words
        case $1 in
            1) [ -e once ] || { touch once; kill -9 $$; } ;;
            2) kill -9 $$ ;;
            3) [ -e twice ] || { touch twice; kill -9 0; } ;;  # with its wrapper, so no status is written
        esac
    """)
    output, status = finish(
        launch("--fs-wait", 2, "--retries", 1, "JOB=1:3", "log/x.JOB.log", "bash", "task.sh", "JOB")
    )
    assert status == 1
    assert sorted((tmp_path / "attempts").read_text().split()) == ["1", "1", "2", "2", "3", "3"]
    assert all(text in output for text in ("was killed", "was lost", "| last words", "1 / 3 failed")), output


def test_cancelled_tasks_fail_though_a_status_query_fails(cluster, launch, tmp_path):
    query = "squeue" if isinstance(cluster, Slurm) else "qstat"
    (tmp_path / query).write_text(
        f'#!/bin/sh\n[ -e asked ] || {{ touch asked; exit 1; }}\nexec {shutil.which(query)} "$@"\n'
    )
    (tmp_path / query).chmod(0o755)
    env = cluster.env | {"PATH": f"{tmp_path}:{cluster.env['PATH']}"}
    process = launch(
        "--retries", 0, "--fs-wait", 1, "--max-jobs-run", 1, "JOB=1:2", "log/x.JOB.log", "sleep", 200, env=env
    )
    wait_for(lambda: (tmp_path / "log/x.1.log").exists() and (tmp_path / "asked").exists())
    assert process.poll() is None
    job = cluster.jobs()[0]
    cluster.cancel(job, 2)  # pending
    cluster.cancel(job, 1)  # running
    output, status = finish(process)
    assert status == 1
    assert "2 / 2 failed" in output


def test_a_held_task_is_reported_and_waited_for(cluster, launch, tmp_path):
    command = "sbatch --hold" if isinstance(cluster, Slurm) else "qsub -h -cwd -S /bin/bash -j y"
    (tmp_path / "held.conf").write_text(f"command {command}\n")
    process = launch("--config", "held.conf", "log/x.log", "true")
    assert "on hold" in process.stdout.readline()
    cluster.release(cluster.jobs()[0])
    assert finish(process)[1] == 0


def test_a_task_that_cannot_start_fails(cluster, launch, tmp_path):
    options = ("-e", "/no/such/folder/errors", *(() if isinstance(cluster, Slurm) else ("-j", "n")))
    output, status = finish(launch(*options, "--retries", 0, "--fs-wait", 1, "log/x.log", "true"))
    assert status == 1
    assert ("was lost" if isinstance(cluster, Slurm) else "error state") in output


def test_tasks_get_the_environment_but_no_secret_and_no_gpu_of_others(cluster, launch, tmp_path):
    needed = {name: f"/a b/'{name}" for name in ("LD_LIBRARY_PATH", "HF_HOME", "XDG_CACHE_HOME", "CORPUS")}
    needed["VOXSTAGE_PYTHON"] = sys.executable
    private = {"HF_TOKEN": "hush", "https_proxy": "http://me:hush@proxy", "CUDA_VISIBLE_DEVICES": "0,1"}
    output, status = finish(launch("log/x.log", "env", "&&", "cat", "q/sync.*/*", env=cluster.env | needed | private))
    assert status == 0, output
    log = (tmp_path / "log/x.log").read_text()
    assert {*(f"{name}={value}" for name, value in needed.items()), "CUDA_VISIBLE_DEVICES="} <= set(log.splitlines())
    assert "hush" not in log
    assert not list(tmp_path.glob("q/sync*"))


def test_a_job_that_can_never_start_is_reported(cluster, launch):
    output, status = finish(launch("--time", "5:00:00", "JOB=1:2", "log/x.JOB.log", "true"))
    assert status == 1
    assert "can never start" in output
    assert ("PartitionTimeLimit" if isinstance(cluster, Slurm) else "h_rt=18000") in output


def test_a_job_that_cannot_start_now_is_reported_and_waited_for(cluster, launch):
    if isinstance(cluster, Slurm):
        off, on = (("scontrol", "update", "PartitionName=main", f"State={state}") for state in ("DOWN", "UP"))
    else:
        off, on = (("qmod", switch, "all.q") for switch in ("-d", "-e"))
    cluster.ask(*off)
    try:
        process = launch("--mem", "100M", "log/x.log", "true")
        assert "cannot start as things stand" in process.stdout.readline()
    finally:
        cluster.ask(*on)
    assert finish(process)[1] == 0


def test_a_sites_config_and_a_users_filters(cluster, launch, tmp_path):
    command = "sbatch --export=NONE --parsable" if isinstance(cluster, Slurm) else "qsub -terse -cwd -S /bin/bash -j y"
    (tmp_path / "site.conf").write_text(f"command {command}\noption max_jobs_run=*   # nothing\n")
    (tmp_path / ".sge_qstat").write_text("-s z\n")
    task = "mkdir busy && echo JOB >> ran && sleep 4 && rmdir busy"
    options = "--config", "site.conf", "--max-jobs-run", 1, "--fs-wait", 0
    env = cluster.env | {"SQUEUE_PARTITION": "other"}
    assert finish(launch(*options, "JOB=1:2", "log/x.JOB.log", "bash", "-c", task, env=env)) == ("", 0)
    assert (tmp_path / "ran").read_text().split() == ["1", "2"]


def test_a_task_that_seems_lost_is_cancelled_before_it_is_tried_again(cluster, launch, tmp_path):
    query = "squeue" if isinstance(cluster, Slurm) else "qstat"
    (tmp_path / query).write_text(
        f'#!/bin/sh\n[ -e first ] && exec echo "<job_info/>"\nexec {shutil.which(query)} "$@"\n'
    )
    (tmp_path / query).chmod(0o755)
    (tmp_path / "task.sh").write_text("[ -e first ] || { touch first; sleep 500; }")
    env = cluster.env | {"PATH": f"{tmp_path}:{cluster.env['PATH']}"}
    output, status = finish(launch("--fs-wait", 0, "log/x.log", "bash", "task.sh", env=env))
    assert status == 0
    assert "was lost" in output  # and the fixture sees that the first attempt is gone


def test_the_whole_recipe_gives_the_vectors_of_run_pl(cluster, tmp_path):
    data = synthetic_folder(tmp_path / "audio", 4, 3)
    options = "--nj", 3, "--num-gauss", 4, "--augment", "false"
    # One thread for each job, as on the cluster. Other numbers of threads round differently, and EM carries that on.
    recipe(
        tmp_path / "local", data, *options, "--cmd", "run.pl --num-threads 1", "--stop-stage", 4, extractor="ivector"
    )
    words = "--work", tmp_path / "far away", "--tag", "t", "--data", data, "--extractor", "ivector"
    output = cluster.ask(ROOT / "run.sh", *words, *options, "--cmd", f"{cluster.launcher} --mem 1G")
    assert "EER" in output, output
    assert_same_vectors(*(vectors(tmp_path / work / "exp/t/embedding.scp") for work in ("far away", "local")))
    for log in ("log/extract_embeddings.3", "full_ubm/log/update.0.1", "log/choose_backend.1", "log/make_report.1"):
        assert "# Running on" in (tmp_path / f"far away/exp/t/{log}.log").read_text()
