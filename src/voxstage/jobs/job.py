"""What a job sees of its plan. It imports nothing numerical, so thread limits can be set after it is read.

A plan is a folder beside the logs. Like a scheduler's job script, it says what to run: the work and its items are
pickled there by the step that starts the jobs.
"""

import ctypes
import json
import os
import pickle
import platform
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from voxstage.errors import VoxstageError
from voxstage.files import atomic
from voxstage.runtime.gpu import explaining_memory

TICK_SECONDS = 0.25
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from handing each temporary array back to the kernel, which can cost a third of a job's time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**29)


class Job:
    def __init__(self, plan: Path, number: int) -> None:
        if not plan.is_dir():
            raise VoxstageError("this job's plan is gone: its step has since succeeded, or was started again")
        self._plan = plan
        self._ticks = 0
        self._reported = 0.0
        self.number = number
        content = json.loads((plan / "plan.json").read_text())
        self.label: str = content["label"]
        self.cwd: str = content["cwd"]
        self.threads: int = content["threads"]
        self.shards: int = content["shards"]
        self.has_gpu: bool = content["has_gpu"]  # it was asked for, from a scheduler

    def run(self) -> None:
        """Do the work, and leave its result as the proof that this shard is done."""
        work: Callable[[Job], object] = pickle.loads((self._plan / "work").read_bytes())
        with explaining_memory():
            result = work(self)
        self._report()
        with atomic(self._plan / f"{self.number}.done", sync=False) as stream:
            pickle.dump(result, stream)

    def items(self) -> Iterator[Any]:
        """This shard's items, read a few at a time: a job's memory does not grow with their number."""
        with (self._plan / f"{self.number}.items").open("rb") as stream:
            while stream.peek(1):
                yield from pickle.load(stream)

    def tick(self, count: int = 1) -> None:
        """Report progress, and stop if a later run has taken over."""
        self._ticks += count
        if time.monotonic() - self._reported > TICK_SECONDS:
            self._report()

    def _report(self) -> None:
        self._reported = time.monotonic()
        try:
            # Not truncated first, so a reader never finds it empty.
            with open(os.open(self._plan / f"{self.number}.ticks", os.O_WRONLY | os.O_CREAT, 0o666), "w") as stream:
                stream.write(f"{self._ticks:<15}")
        except FileNotFoundError:
            raise VoxstageError("the run that started this job has ended") from None
