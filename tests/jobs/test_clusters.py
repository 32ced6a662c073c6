"""queue.pl and slurm.pl on the real schedulers."""

import shutil
import signal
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
