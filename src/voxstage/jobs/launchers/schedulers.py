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

from voxstage.errors import some

QUERY_SECONDS = 20
# A user's defaults for these programs, such as SQUEUE_PARTITION, would hide our jobs from them.
FILTERS = ("SQUEUE_", "SCANCEL_", "SCONTROL_")
# Slurm's reasons for a pending job that no wait will end, and those that only an administrator can.
NEVER_STARTS = (
    r"NeverSatisfied|BadConstraints|Partition(Config|TimeLimit|NodeLimit)|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|(QOS|Assoc)(Max\w*Per(Job|Node)|Min)|MaxMemPerLimit"
)
IS_BLOCKED = r"Partition(Down|Inactive)|ReqNodeNotAvail|DOWN, DRAINED"


class State(Enum):
    RUNNING = auto()
    PENDING = auto()
    HELD = auto()
    BLOCKED = auto()  # what it needs is down or switched off
    IMPOSSIBLE = auto()  # it asks for more than any queue allows
    ERROR = auto()  # the scheduler cannot start it, and would keep it for ever
    CANCELLED = auto()
    KILLED = auto()  # for time or memory, or with its node
    GONE = auto()


TaskState = tuple[State, str]  # with the scheduler's own words


class Scheduler(Protocol):
    config_name: str
    index_variable: str
    limit_is_in_array: bool  # as in Kaldi's slurm.pl, the config then has no say on --max-jobs-run

    def submitted(self, output: str) -> str | None:
        """The job's id, from what the submit command has printed."""

    def max_array(self) -> int: ...

    def array_options(self, size: int, limit: int, script: Path) -> list[str]: ...

    def query(self, jobs: Collection[str]) -> dict[tuple[str, int], TaskState] | None:
        """The tasks that the scheduler knows of, by job and index. None if it did not answer."""

    def cancel(self, job: str, index: int | None = None) -> None: ...


def _ask(*command: str) -> str | None:
    result = _run(*command)
    return result.stdout if result and not result.returncode else None


def _run(*command: str) -> subprocess.CompletedProcess[str] | None:
    try:
        return subprocess.run(
            command,
            env={name: value for name, value in os.environ.items() if not name.startswith(FILTERS)},
            capture_output=True,
            errors="replace",
            timeout=QUERY_SECONDS,
            check=False,
            start_new_session=True,  # so that a second Ctrl-C does not stop the cancelling
        )
    except (OSError, subprocess.TimeoutExpired):
        return None


def _setting(text: str | None, name: str) -> int:
    match = re.search(rf"^{name}\W+(\d+)", text or "", re.MULTILINE)
    return int(match[1]) if match else 0


class GridEngine:
    config_name = "queue.conf"
    index_variable = "SGE_TASK_ID"
    limit_is_in_array = False

    def __init__(self) -> None:
        self._verdicts: dict[str, TaskState | None] = {}

    def submitted(self, output: str) -> str | None:
        match = re.search(r"(?m)(?:^Your job\S* |^)(\d+)(?:\.\d+-| \(|$)", output)
        return match[1] if match else None

    def max_array(self) -> int:
        return _setting(_ask("qconf", "-sconf"), "max_aj_tasks") or 75000

    def array_options(self, size: int, limit: int, script: Path) -> list[str]:
        # qsub reads ':' and ',' in a path as separators; the jobs' own logs do not depend on this file.
        output = os.devnull if re.search(r"[:,$\s]", str(script)) else str(script.with_suffix(".log"))
        name = script.name if re.fullmatch(r"[A-Za-z][\w.-]*", script.name, re.ASCII) else "job"  # qsub is strict
        return ["-N", name, "-o", output, "-t", f"1-{size}", *(["-tc", str(limit)] if limit else [])]

    def query(self, jobs: Collection[str]) -> dict[tuple[str, int], TaskState] | None:
        try:
            listing = ElementTree.fromstring(
                _ask("qstat", "-xml", "-g", "d", "-s", "prs", "-u", getpass.getuser()) or ""
            )
        except ElementTree.ParseError:
            return None
        if listing.tag != "job_info":
            return None
        tasks = {}
        for row in listing.iter("job_list"):
            job, index, code = (row.findtext(tag, "") for tag in ("JB_job_number", "tasks", "state"))
            if job in jobs and index.isdecimal():
                marks = {"E": State.ERROR, "d": State.CANCELLED, "h": State.HELD, "q": State.PENDING}
                state = next((state for mark, state in marks.items() if mark in code), State.RUNNING)
                if state is State.ERROR:
                    code += "".join(re.findall(r"error reason\s+\d+(:.*)", _ask("qstat", "-j", job) or "")[:1])
                verdict = self._verdict(job) if state is State.PENDING else None
                tasks[job, int(index)] = verdict or (state, " ".join(code.split()))
        return tasks

    def _verdict(self, job: str) -> TaskState | None:
        """On a job that waits; None if a queue would take it now. Grid Engine is asked once."""
        if job in self._verdicts:
            return self._verdicts[job]
        verdict = None
        if causes := self._objections(job, "p"):
            is_busy = any(re.search("slots=0|is full|overloaded", cause) for cause in causes)
            verdict = State.PENDING if is_busy else State.BLOCKED, some(causes, 3)
            # For an empty cluster it knows no load values, such as mem_free, and so objects to any request for one.
            lasting = self._objections(job, "v")
            if lasting and not any(re.search("unknown resource| in PE ", cause) for cause in lasting):
                verdict = State.IMPOSSIBLE, some(lasting, 3)
        self._verdicts[job] = verdict
        return verdict

    @staticmethod
    def _objections(job: str, mode: str) -> list[str]:
        """Why no queue takes the job: of the cluster as it is ("p"), or of an empty one ("v")."""
        result = _run("qalter", "-w", mode, job)
        text = result.stdout + result.stderr if result else ""
        return list(dict.fromkeys(re.findall(rf"(?m)^Job {job} (.*)", text))) if "no suitable queues" in text else []

    def cancel(self, job: str, index: int | None = None) -> None:
        _ask("qdel", job, *(["-t", str(index)] if index else []))


class Slurm:
    config_name = "slurm.conf"
    index_variable = "SLURM_ARRAY_TASK_ID"
    limit_is_in_array = True

    def __init__(self) -> None:
        self._clusters: dict[str, str] = {}  # by job; empty for the local one

    def submitted(self, output: str) -> str | None:
        match = re.search(r"(?m)(?:^Submitted batch job |^)(\d+)(?:(?:;| on cluster )(\S+)| |$)", output)
        if match:
            self._clusters[match[1]] = match[2] or ""
        return match[1] if match else None

    @staticmethod
    def _on(cluster: str) -> list[str]:
        return [f"--clusters={cluster}"] if cluster else []

    def max_array(self) -> int:
        settings = _ask("scontrol", "show", "config")
        largest_index = (_setting(settings, "MaxArraySize") or 1001) - 1
        return min([largest_index, *map(int, re.findall(r"max_array_tasks=(\d+)", settings or ""))])

    def array_options(self, size: int, limit: int, script: Path) -> list[str]:
        array = f"--array=1-{size}" + (f"%{limit}" if limit else "")
        return ["--open-mode=append", "--output=" + str(script.with_suffix(".log")).replace("%", "%%"), array]

    def query(self, jobs: Collection[str]) -> dict[tuple[str, int], TaskState] | None:
        # By user and not by job: squeue fails on the id of a job that it has forgotten.
        options = "--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", "-o", "%F|%K|%T|%P|%r"
        tasks = {}
        for cluster in set(self._clusters.values()):
            if (listing := _ask("squeue", *self._on(cluster), *options)) is None:
                return None
            for job, index, code, partition, reason in re.findall(r"(?m)^(\d+)\|(\d+)\|(\w+)\|(.*?)\|(.*)", listing):
                if job in jobs and self._clusters[job] == cluster:
                    words = code if reason == "None" else f"{code}, {reason}"
                    state = self._state(code, reason)
                    if state is State.IMPOSSIBLE and "," in partition:  # the reason may hold for one of them alone
                        state = State.BLOCKED
                    tasks[job, int(index)] = state, words
        return tasks

    @staticmethod
    def _state(code: str, reason: str) -> State:
        if code == "PENDING":
            marks = {
                "requeued.held": State.ERROR,
                NEVER_STARTS: State.IMPOSSIBLE,
                "^JobHeld": State.HELD,
                IS_BLOCKED: State.BLOCKED,
            }
            return next((state for mark, state in marks.items() if re.search(mark, reason)), State.PENDING)
        if code in ("TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE"):
            return State.KILLED
        return {"CANCELLED": State.CANCELLED, "COMPLETED": State.GONE, "FAILED": State.GONE}.get(code, State.RUNNING)

    def cancel(self, job: str, index: int | None = None) -> None:
        _ask("scancel", *self._on(self._clusters[job]), f"{job}_{index}" if index else job)
