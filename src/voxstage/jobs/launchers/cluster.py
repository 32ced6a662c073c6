"""queue.pl and slurm.pl: submit array jobs, and watch every task to its end."""

import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from voxstage.errors import VoxstageError
from voxstage.files import atomic
from voxstage.jobs.launchers.config import Config
from voxstage.jobs.launchers.environment import write_environment
from voxstage.jobs.launchers.request import Request, log_tail
from voxstage.jobs.launchers.schedulers import Scheduler, State, TaskState
from voxstage.jobs.launchers.script import ENVIRONMENT, script_path, script_text
from voxstage.kaldi.tables import read_lines
from voxstage.recipe_files import conf_file

OWN_OPTIONS = ("config", "retries", "fs_wait", "max_jobs_run", "pick")
RETRIES = 2
FS_WAIT = 15  # seconds for a status file to cross a shared file system
QUERY_SECONDS = 3
DEAF_SECONDS = 900  # how long the scheduler may fail to answer
PENDING_SECONDS = 300  # after these, the scheduler's reason for the wait is passed on
GPU_REQUEST = re.compile(r"gpus?(-per-\w+)?[=: ]+(\w+:)?[1-9]|gres[= ]gpu(?!:0)")  # in the scheduler's own options
MAX_ARRAY = 5000  # the task numbers go on the submit command's line
SIGKILL_STATUS, SIGTERM_STATUS = 137, 143


@dataclass
class Attempt:
    number: int = 0
    job: str = ""  # empty until it is submitted
    index: int = 0
    absent_since: float | None = None


class Submission:
    def __init__(self, name: str, request: Request, scheduler: Scheduler) -> None:
        self.name, self.request, self.scheduler = name, request, scheduler
        path = conf_file(Path(request.last("config", f"conf/{scheduler.config_name}")))
        config = Config.parse(path, read_lines(path))
        options = {option: values[-1] for option, values in request.options.items() if option not in OWN_OPTIONS}
        sites_limit = config.defaults.pop("max_jobs_run", "")
        limit = request.limit() or (int(sites_limit) if sites_limit.isdecimal() else 0)
        self.limit = limit if len(request.tasks) > 1 else 0
        self.limit_in_config = not scheduler.limit_is_in_array and config.passes_on("max_jobs_run")
        if self.limit and self.limit_in_config:
            options["max_jobs_run"] = str(self.limit)
        self.submit_line = config.submit_line(options)
        asks_by_config = (config.defaults | options).get("gpu", "0") != "0"
        self.wants_gpu = asks_by_config or bool(GPU_REQUEST.search(" ".join([self.submit_line, *request.native])))
        self.retries, self.fs_wait = request.number("retries", RETRIES), request.number("fs_wait", FS_WAIT)
        self.script = script_path(request)
        self.sync = self.script.parent / f"sync.{secrets.token_hex(6)}"
        self.open = {task: Attempt() for task in request.tasks}
        self.jobs: list[str] = []
        self.failed: list[int] = []
        self.reported: set[tuple[str, str]] = set()  # each job's reasons for waiting
        self.last_progress = time.monotonic()

    def run(self) -> list[int]:
        """Returns the tasks that failed."""
        self.sync.mkdir(parents=True)
        try:
            self._prepare()
            self._watch()
        except BaseException:
            for job in self.jobs:
                self.scheduler.cancel(job)
            raise
        finally:
            shutil.rmtree(self.sync, ignore_errors=True)
        return sorted(self.failed)

    def _prepare(self) -> None:
        for task in self.open:
            self.request.log(task).parent.mkdir(parents=True, exist_ok=True)
            self.request.log(task).unlink(missing_ok=True)
        self.script.with_suffix(".log").unlink(missing_ok=True)
        write_environment(self.sync / ENVIRONMENT)
        text = script_text(self.request, self.scheduler.index_variable, wants_gpu=self.wants_gpu)
        with atomic(self.script) as stream:
            stream.write(os.fsencode(text))
        self.script.chmod(0o755)

    def _watch(self) -> None:
        size = max(1, min(self.scheduler.max_array(), MAX_ARRAY))
        started = asked = answered = time.monotonic()
        while self.open:
            self._submit_waiting(size)
            time.sleep(min(2, 0.1 + (time.monotonic() - started) / 50))
            task_states = None
            if time.monotonic() - asked > min(3 * QUERY_SECONDS, QUERY_SECONDS + (asked - started) / 100):
                task_states = self.scheduler.query(self.jobs)
                asked = time.monotonic()
                if task_states is not None:
                    answered = asked
                elif asked - answered > DEAF_SECONDS:
                    raise VoxstageError(f"the scheduler has not answered for {DEAF_SECONDS // 60} minutes")
            ended = set(os.listdir(self.sync))  # listing a folder also refreshes an NFS client's view of it
            for task, attempt in list(self.open.items()):
                status = self._status(f"{task}.{attempt.number}", ended)
                # A scheduler ends a task with SIGTERM, and only it can say whether a person asked for that.
                if status is not None and status != SIGTERM_STATUS:
                    self._ended(task, status)
                elif attempt.job and task_states is not None:
                    self._judge(task, task_states.get((attempt.job, attempt.index), (State.GONE, "")), status)

    def _status(self, name: str, ended: set[str]) -> int | None:
        text = (self.sync / name).read_text().strip() if name in ended else ""
        return int(text) if text.isdecimal() else None

    def _submit_waiting(self, size: int) -> None:
        while waiting := [task for task, attempt in self.open.items() if not attempt.job]:
            # The scheduler applies the limit to each array, so a further array must wait until it fits under it.
            if self.limit and len(waiting) < len(self.open) > self.limit:
                return
            number = self.open[waiting[0]].number
            self._submit([task for task in waiting if self.open[task].number == number][:size], number)

    def _submit(self, tasks: list[int], number: int) -> None:
        limit = 0 if self.limit_in_config else self.limit
        array = self.scheduler.array_options(len(tasks), limit, self.script)
        # The folder's name alone: Grid Engine's shell would take a path with spaces apart.
        words = [*array, *self._native(), str(self.script), self.sync.name, str(number), *map(str, tasks)]
        line = f"{self.submit_line} {shlex.join(words)}"
        # A signal must not fall between submitting a job and learning its id.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        try:
            result = subprocess.run(["bash", "-c", line], capture_output=True, errors="replace", check=False)
            job = self.scheduler.submitted(result.stdout)
            self.jobs += [job] if job else []
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        if job is None:
            raise VoxstageError(
                f"the scheduler refused the job: {(result.stderr + result.stdout).strip()}\n  {line[:500]}"
            )
        for index, task in enumerate(tasks, 1):
            self.open[task] = Attempt(number, job, index)

    def _native(self) -> list[str]:
        """Without `-sync`: the waiting is done here."""
        words = self.request.native
        return [word for before, word in zip(["", *words], words, strict=False) if "-sync" not in (before, word)]

    def _ended(self, task: int, status: int) -> None:
        if status == 0:
            del self.open[task]
        elif status in (SIGKILL_STATUS, SIGTERM_STATUS):
            self._fail(task, f"was killed (status {status}; if for memory, raise --mem)", retry=True)
        else:
            self._fail(task, f"failed with status {status}", has_ended=True)

    def _judge(self, task: int, task_state: TaskState, status: int | None) -> None:
        attempt, (state, words) = self.open[task], task_state
        if state is State.RUNNING:
            self.last_progress = time.monotonic()
        elif state is State.HELD:
            self._tell_once(task, f"is on hold ({words}); waiting for its release")
        elif state is State.BLOCKED:
            self._tell_once(task, f"cannot start as things stand ({words}); waiting, until you press Ctrl-C")
        elif state is State.PENDING and time.monotonic() - self.last_progress > PENDING_SECONDS:
            self._tell_once(task, f"has waited for {PENDING_SECONDS // 60} minutes with no task running ({words})")
        if state is State.ERROR:
            self._fail(task, f"is in an error state ({words})")
        elif state is State.IMPOSSIBLE:
            self._fail(task, f"can never start ({words}); change what --cmd or the config asks for")
        elif state is State.CANCELLED:
            self._fail(task, f"was cancelled ({words})")
        elif state is State.KILLED:
            self._fail(task, f"was killed ({words})", retry=True)
        elif state is not State.GONE:
            attempt.absent_since = None
        elif status is not None:
            self._ended(task, status)
        elif attempt.absent_since is None:
            attempt.absent_since = time.monotonic()
        elif time.monotonic() - attempt.absent_since >= self.fs_wait:
            self._fail(task, "was lost: it left the queue without a result (killed or cancelled?)", retry=True)

    def _fail(self, task: int, what: str, *, retry: bool = False, has_ended: bool = False) -> None:
        log, number = self.request.log(task), self.open[task].number
        if not has_ended:  # the scheduler may still hold it, or queue it again by itself; two attempts must not meet
            self.scheduler.cancel(self.open[task].job, self.open[task].index)
        again = retry and number < self.retries
        advice = f"; trying again ({number + 1} of {self.retries})" if again else ""
        # Many tasks often fail for one cause: the first few logs tell it.
        tail = f"\n{log_tail(log if log.exists() else self.script.with_suffix('.log'))}" if len(self.failed) < 3 else ""
        self._tell(task, what + advice + tail)
        if again:
            self.open[task] = Attempt(number + 1)
        else:
            del self.open[task]
            self.failed.append(task)

    def _tell_once(self, task: int, news: str) -> None:
        """For all of a job's tasks."""
        if (key := (self.open[task].job, news)) not in self.reported:
            self.reported.add(key)
            self._tell(task, news)

    def _tell(self, task: int, news: str) -> None:
        print(f"{self.name}: task {task} (job {self.open[task].job}) {news}", file=sys.stderr, flush=True)
