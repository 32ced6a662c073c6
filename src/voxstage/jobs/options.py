"""`--nj`, `--cmd` and `--num-threads`, and the launcher that they come to."""

import dataclasses
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from voxstage.errors import VoxstageError, require
from voxstage.jobs.launchers.request import cores
from voxstage.runtime.devices import local_gpus

OUR_LAUNCHERS = ("run.pl", "queue.pl", "slurm.pl")
JOBS_PER_GPU = 3
Cmd = Annotated[str, "how to run jobs: run.pl, queue.pl or slurm.pl with options, or a launcher of your own"]


@dataclass(frozen=True)
class Jobs:
    nj: Annotated[int, "number of parallel jobs; 0 means one for each core"] = 0
    cmd: Cmd = "run.pl"
    num_threads: Annotated[int, "threads in each job; 0 shares out this machine's cores, or is 1 on a cluster"] = 0

    def __post_init__(self) -> None:
        require(min(self.nj, self.num_threads) >= 0, "--nj and --num-threads must not be negative")
        self.words()

    @property
    def count(self) -> int:
        return self.nj or cores()

    @property
    def is_local(self) -> bool:
        return Path(self.words()[0]).name == "run.pl"

    @property
    def is_users_own(self) -> bool:
        return _users_launcher(self.words()[0]) is not None

    @property
    def is_in_process(self) -> bool:
        """Whether a single job may as well run in this process: the launcher is our own run.pl."""
        has_thread_limit = self.num_threads or self.option("--num-threads")
        return self.is_local and not has_thread_limit and not self.is_users_own

    def alone(self) -> Self:
        return dataclasses.replace(self, nj=1)

    def through(self, cmd: str) -> Self:
        """With another launcher, if one is given."""
        return dataclasses.replace(self, cmd=cmd or self.cmd)

    def sharing(self, device: str) -> Self:
        """Unless nj is given, a few jobs for each local GPU keep it fed. One for each core would exhaust its memory."""
        if self.is_local and not self.nj and (gpus := local_gpus(device)):
            return dataclasses.replace(self, nj=min(cores(), JOBS_PER_GPU * gpus))
        return self

    def words(self) -> list[str]:
        with suppress(ValueError):
            if words := shlex.split(self.cmd):
                return words
        raise VoxstageError(f"--cmd {self.cmd!r} is empty or has an open quote")

    def option(self, name: str) -> int:
        """The value of a numeric option in `cmd`, or 0."""
        values = re.findall(rf"(?:^|\s){name}\s+(\d+)", self.cmd)
        return int(values[-1]) if values else 0

    def launcher(self, shards: int) -> tuple[list[str], int]:
        """The start of the command line, and the threads that each job may use."""
        program, *options = self.words()
        threads = self.num_threads or self.option("--num-threads")
        if self.num_threads:
            options += ["--num-threads", str(threads)]
        if self.is_local:
            at_once = min(shards, self.option("--max-jobs-run") or shards, max(1, cores() // (threads or 1)))
            wish = os.environ.get("OMP_NUM_THREADS", "")
            threads = threads or min(cores() // at_once, int(wish) if wish.isdecimal() else cores())
            if not self.option("--gpu"):
                options += ["--max-jobs-run", str(at_once)]
        if path := _users_launcher(program):
            return [path, *options], threads or 1
        return [sys.executable, "-P", "-m", "voxstage.cli.launcher", Path(program).name, *options], threads or 1


def _users_launcher(program: str) -> str | None:
    """The program to run; None if it is one of ours, and the user has put nothing in its place."""
    name = program.removeprefix("utils/")
    if name not in OUR_LAUNCHERS:
        require(bool(shutil.which(program)), f"--cmd: {program} is not on PATH, or is not executable")
        return program
    recipe = os.environ.get("VOXSTAGE_RECIPE")
    folders = [os.path.join(recipe, "utils")] if recipe else []
    if name == program:
        folders += os.get_exec_path()
    elif os.path.isfile(program):
        folders = ["utils"]
    for folder in folders:
        path = os.path.join(folder, name)
        if shutil.which(path) and not _is_shipped(Path(path)):
            return path
    return None


def _is_shipped(script: Path) -> bool:
    lines = [line for line in script.read_bytes().splitlines() if line and not line.startswith(b"#")]
    start = b'. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1'
    return lines == [start, f'exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.launcher {script.name} "$@"'.encode()]
