"""The record that a step keeps beside its output: what it read, what it wrote, when, and with what result."""

import dataclasses
import enum
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from voxstage.errors import VoxstageError
from voxstage.files import read_json, write_json
from voxstage.jobs.revisions import REVISIONS
from voxstage.stamps import settled_stamp, still_hold

if TYPE_CHECKING:  # it brings numpy, which reading a record does not need
    from voxstage.jobs.cached_map import Context

RECORDS = ".steps"
MAX_STAMPS = 5000  # for one watch


class Reading(NamedTuple):
    value: str  # a key of the content
    files: Sequence[Path | str] = ()  # all that the value comes from, or none: their stamps stand for it


@dataclass(frozen=True)
class Probe:
    """A way to take the key of something that steps read or write."""

    name: str
    what: str  # for messages; {} is the path
    read: Callable[[Path, str, "Context"], Reading]  # the string is the watch's option


@dataclass(frozen=True)
class Watch:
    probe: str
    path: str  # from the step's folder, if it lies in that
    option: str
    value: str
    stamps: dict[str, str | None]
    editable: bool = False  # an output that is the user's to change

    @staticmethod
    def stamps_of(reading: Reading, since: float) -> dict[str, str | None]:
        if len(reading.files) > MAX_STAMPS:
            return {}
        return {os.path.abspath(path): settled_stamp(path, since) for path in reading.files}


class Phase(enum.StrEnum):
    RUNNING = "running"
    FAILED = "failed"
    DONE = "done"


@dataclass
class Record:
    """Until a step has succeeded again, `outputs` and `key` stay those of its last success."""

    step: str
    directory: str
    cwd: str
    cache: str
    settings: str  # a key of the arguments that decide the result
    started: float
    phase: str = Phase.RUNNING
    revisions: dict[str, int] = field(default_factory=REVISIONS.copy)
    seconds: float = 0.0
    summary: str = ""  # or the error
    recheck: bool = False  # only running the step can show whether it is up to date
    call: list[str] | None = None  # the folder and the words of a call that need not run again; see shortcut.py
    key: str = ""  # of the model that it made
    inputs: list[Watch] = field(default_factory=list)
    outputs: list[Watch] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if there is none that this version can use."""
        try:
            content = read_json(path)
            watches = {name: [Watch(**watch) for watch in content[name]] for name in ("inputs", "outputs")}
            return cls(**(content | watches))
        except (FileNotFoundError, NotADirectoryError, VoxstageError, TypeError, KeyError):
            return None

    def write(self, path: Path) -> None:
        write_json(path, dataclasses.asdict(self))

    def why_stale(self, path: Path, probes: Mapping[str, Probe], context: "Context", *, edits: bool) -> str | None:
        """What has changed since the step succeeded. `edits` says whether the user's edits of its outputs count.

        `path` is the record's own. Where the content is the same, the watches take the files' new stamps.
        """
        if os.path.realpath(self.directory) != os.path.realpath(path.parents[1]):
            return f"it was moved from {self.directory}, and a rerun mends its paths"
        if self.revisions != REVISIONS:
            return "voxstage now computes something differently"
        for watch in [*self.inputs, *self.outputs]:
            if (edits or not watch.editable) and (reason := self._change(watch, probes[watch.probe], context)):
                return reason
        return None

    def _change(self, watch: Watch, probe: Probe, context: "Context") -> str | None:
        if still_hold(watch.stamps):
            return None
        now = time.time()
        target = Path(self.directory, watch.path)
        try:
            reading = probe.read(target, watch.option, context)
        except (VoxstageError, OSError) as error:
            return str(error).splitlines()[0]
        if reading.value != watch.value:
            return f"{probe.what.format(target)} changed"
        watch.stamps.clear()
        watch.stamps.update(Watch.stamps_of(reading, now))
        return None


def record_path(directory: Path, step: str) -> Path:
    return Path(os.path.abspath(directory), RECORDS, f"{step}.json")
