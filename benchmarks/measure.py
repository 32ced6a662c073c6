"""Timing of whole processes, and the printing of a comparison."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.peers.places import ROOT


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of the largest single process
    output: str = ""

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def measure(*command, cores=None, env=None, fails=False):
    """Run a command to its end, on the last `cores` cores if that is given."""
    allowed = sorted(os.sched_getaffinity(0))[-cores:] if cores else os.sched_getaffinity(0)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=log,
            stderr=log,
            env=env,
            cwd=ROOT,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if bool(status) != fails:
        raise SystemExit(f"{command} ended with {status}:\n{output[-3000:]}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e9, output)


def median(function, runs=3):
    return sorted(function() for _ in range(runs))[runs // 2]


def compare(what, ours, theirs, peer):
    print(f"{what}: voxstage {ours}; {peer} {theirs}; {theirs.seconds / ours.seconds:.1f} times as fast", flush=True)


def describe_machine():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = os.environ.get("OPENBLAS_CORETYPE")
    print(
        f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
        + (f", OPENBLAS_CORETYPE={blas}" if blas else ""),
        flush=True,
    )


def run_parts(*parts):
    """The command line is WORK and the names of the parts to run; without names, all of them."""
    describe_machine()
    (work := Path(sys.argv[1]).absolute()).mkdir(parents=True, exist_ok=True)
    for part in parts:
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            part(work)


def apart(function, *arguments):
    """Call it in a process of its own, since a child's peak memory starts from that of its parent."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def _test_model(name):
    from tests.peers import models

    return getattr(models, name)()


@cache
def campplus():
    return apart(_test_model, "campplus_onnx")


@cache
def published_ecapa():
    return apart(_test_model, "published_ecapa")
