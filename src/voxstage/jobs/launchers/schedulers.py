"""What differs between Grid Engine and Slurm."""

import getpass
import os
import re
import subprocess
from collections.abc import Collection
from enum import Enum, auto
from pathlib import Path
from typing import Protocol
from xml.etree import ElementTree

QUERY_SECONDS = 20


class State(Enum):
    ALIVE = auto()
    HELD = auto()
    ERROR = auto()  # the scheduler cannot start it, and would keep it for ever
    CANCELLED = auto()
    KILLED = auto()  # for time or memory, or with its node
    GONE = auto()


TaskState = tuple[State, str]  # with the scheduler's own words


class Scheduler(Protocol):
    config_name: str
    index_variable: str
    job_id: str  # finds the id in what the submit command prints

    def max_array(self) -> int: ...

    def array_options(self, size: int, limit: int, script: Path) -> list[str]: ...

    def query(self, jobs: Collection[str]) -> dict[tuple[str, int], TaskState] | None:
        """The tasks that the scheduler knows of, by job and index. None if it did not answer."""

    def cancel(self, job: str, index: int | None = None) -> None: ...


def _ask(*command: str) -> str | None:
    try:
        # In a session of its own, so that a second Ctrl-C does not stop the cancelling.
        result = subprocess.run(
            command, capture_output=True, errors="replace", timeout=QUERY_SECONDS, check=False, start_new_session=True
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if result.returncode else result.stdout


def _setting(text: str | None, name: str) -> int:
    match = re.search(rf"^{name}\W+(\d+)", text or "", re.MULTILINE)
    return int(match[1]) if match else 0


class GridEngine:
    config_name = "queue.conf"
    index_variable = "SGE_TASK_ID"
    job_id = r"(?m)(?:^Your job\S* |^)(\d+)(?:\.\d+-| \(|$)"

    def max_array(self) -> int:
        return _setting(_ask("qconf", "-sconf"), "max_aj_tasks") or 75000

    def array_options(self, size: int, limit: int, script: Path) -> list[str]:
        # qsub reads ':' and ',' in a path as separators; the jobs' own logs do not depend on this file.
        output = os.devnull if re.search(r"[:,$\s]", str(script)) else str(script.with_suffix(".log"))
        name = script.name if re.fullmatch(r"[A-Za-z][\w.-]*", script.name, re.ASCII) else "job"  # qsub is strict
        return ["-N", name, "-o", output, "-t", f"1-{size}", *(["-tc", str(limit)] if limit else [])]

    def query(self, jobs: Collection[str]) -> dict[tuple[str, int], TaskState] | None:
        try:
            listing = ElementTree.fromstring(_ask("qstat", "-xml", "-g", "d", "-u", getpass.getuser()) or "")
        except ElementTree.ParseError:
            return None
        if listing.tag != "job_info":
            return None
        tasks = {}
        for row in listing.iter("job_list"):
            job, index, code = (row.findtext(tag, "") for tag in ("JB_job_number", "tasks", "state"))
            if job in jobs and index.isdecimal():
                marks = {"E": State.ERROR, "d": State.CANCELLED, "h": State.HELD}
                state = next((state for mark, state in marks.items() if mark in code), State.ALIVE)
                if state is State.ERROR:
                    code += "".join(re.findall(r"error reason\s+\d+(:.*)", _ask("qstat", "-j", job) or "")[:1])
                tasks[job, int(index)] = state, " ".join(code.split())
        return tasks

    def cancel(self, job: str, index: int | None = None) -> None:
        _ask("qdel", job, *(["-t", str(index)] if index else []))


class Slurm:
    config_name = "slurm.conf"
    index_variable = "SLURM_ARRAY_TASK_ID"
    job_id = r"(?m)(?:^Submitted batch job |^)(\d+)(?:[; ]|$)"

    def max_array(self) -> int:
        settings = _ask("scontrol", "show", "config")
        largest_index = (_setting(settings, "MaxArraySize") or 1001) - 1
        return min([largest_index, *map(int, re.findall(r"max_array_tasks=(\d+)", settings or ""))])

    def array_options(self, size: int, limit: int, script: Path) -> list[str]:
        array = f"--array=1-{size}" + (f"%{limit}" if limit else "")
        return ["--open-mode=append", "--output=" + str(script.with_suffix(".log")).replace("%", "%%"), array]

    def query(self, jobs: Collection[str]) -> dict[tuple[str, int], TaskState] | None:
        # By user and not by job: squeue fails on the id of a job that it has forgotten.
        listing = _ask(
            "squeue", "--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", "-o", "%F|%K|%T|%r"
        )
        if listing is None:
            return None
        tasks = {}
        for job, index, code, reason in re.findall(r"^(\d+)\|(\d+)\|(\w+)\|(.*)", listing, re.MULTILINE):
            if job in jobs:
                tasks[job, int(index)] = self._state(code, reason), code + (f", {reason}" if reason != "None" else "")
        return tasks

    @staticmethod
    def _state(code: str, reason: str) -> State:
        if code == "PENDING" and re.search("requeued.held|NeverSatisfied|BadConstraints|PartitionConfig", reason):
            return State.ERROR
        if code == "PENDING" and reason.startswith("JobHeld"):
            return State.HELD
        if code in ("TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE"):
            return State.KILLED
        return {"CANCELLED": State.CANCELLED, "COMPLETED": State.GONE, "FAILED": State.GONE}.get(code, State.ALIVE)

    def cancel(self, job: str, index: int | None = None) -> None:
        _ask("scancel", f"{job}_{index}" if index else job)
