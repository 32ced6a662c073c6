"""Keys of the content of files and of audio. A file is read again only when its stamp has changed."""

import dataclasses
import os
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from voxstage.corpus.audio import Audio, run_pipe
from voxstage.corpus.decoding import is_too_long
from voxstage.corpus.pipes import MIX_WORD, pipe_inputs
from voxstage.errors import BadAudio
from voxstage.jobs.cached_map import Computation, Context, Failure, Result, Worker, cached_map
from voxstage.jobs.revisions import REVISIONS
from voxstage.keys import content_digest, digest
from voxstage.stamps import is_settled, shared_stamp, stamp_of

LIGHT_BYTES, LIGHT_FILES = 2**29, 20_000  # read in about the time that starting jobs takes
OPENING_BYTES = 2**16  # opening a file costs about as much as reading these
FAILED = "failed"
UNREADABLE_STAMP = -1  # no job finds this one, so no result is ever kept under the key of what could not be read


class Content(NamedTuple):
    key: str
    stamp: int  # the `shared_stamp` of the files behind it
    files: tuple[str, ...] = ()  # the keys of those files


class _File(NamedTuple):
    path: str
    key: str  # of the path and its stamp
    size: int
    stamp: int


class _FileDigests(Computation[_File]):
    kind = "digests"
    signature = "files"

    def name(self, item: _File) -> str:
        return item.path

    def keys(self, item: _File) -> Sequence[str]:
        return (item.key,)

    def weights(self, items: Sequence[_File]) -> list[float]:
        return [item.size + OPENING_BYTES for item in items]

    def is_light(self, items: Sequence[_File]) -> bool:
        return len(items) <= LIGHT_FILES and sum(item.size for item in items) <= LIGHT_BYTES

    def compute(self, items: Iterator[_File], worker: Worker) -> Iterator[Result | Failure]:
        for item in items:
            try:
                yield Result(item.key, note=content_digest(item.path))
            except OSError as error:
                yield Failure(item.path, str(error.strerror))
            worker.tick()


def file_contents(
    paths: Collection[str], context: Context, is_refused: Callable[[str], bool] = lambda path: False
) -> dict[str, Content]:
    """A file that cannot be read has a key too. Whoever needs its content will find the cause.

    A large file that `is_refused` counts as such, which saves reading it.
    """
    now = time.time()
    files = []
    contents = {}
    for path in paths:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            status = None
        if status is None or not stat.S_ISREG(status.st_mode) or (status.st_size > LIGHT_BYTES and is_refused(path)):
            contents[path] = Content(digest(FAILED, path), UNREADABLE_STAMP)
            continue
        moment = None if is_settled(status, now) else now  # so a file that is too new is read each time
        key = digest(REVISIONS["digests"], path, stamp_of(status), moment)
        files.append(_File(path, key, status.st_size, shared_stamp([status])))
    entries = cached_map(_FileDigests(), files, context, "read_files").entries
    for file in files:
        entry = entries.pop(file.key, None)
        contents[file.path] = (
            Content(entry.note, file.stamp, (entry.note,)) if entry else Content(file.key, UNREADABLE_STAMP)
        )
    return contents


@dataclass(frozen=True)
class _PipeDigests(Computation[str]):
    kind = "digests"
    signature = "pipes"
    cwd: str
    may_run: bool

    def name(self, item: str) -> str:
        return item

    def keys(self, item: str) -> Sequence[str]:
        return (digest(REVISIONS["digests"], self.cwd, item),)

    def weights(self, items: Sequence[str]) -> list[float]:
        return [1.0] * len(items)

    def compute(self, items: Iterator[str], worker: Worker) -> Iterator[Result | Failure]:
        with tempfile.TemporaryDirectory(prefix="voxstage-") as scratch:
            for command in items:
                if not self.may_run:
                    yield Failure(command, "it has never run")
                    continue
                try:
                    output = content_digest(run_pipe(command, Path(scratch, "piped")))
                except BadAudio:
                    output = FAILED
                yield Result(self.keys(command)[0], note=output)
                worker.tick()


def _pipe_outputs(commands: list[str], context: Context) -> dict[str, Content]:
    """A step runs them each time. A mere check, which has no jobs, goes by their last output."""
    pipes = _PipeDigests(os.getcwd(), may_run=context.jobs is not None)
    entries = cached_map(pipes, commands, dataclasses.replace(context, force=pipes.may_run), "run_pipes").entries
    outputs = {}
    for command in commands:
        entry = entries.get(pipes.keys(command)[0])
        readable = entry is not None and entry.note != FAILED
        outputs[command] = Content(entry.note, 0) if entry and readable else Content(digest(command), UNREADABLE_STAMP)
    return outputs


class AudioContents:
    """The keys of some recordings, and of any span of them."""

    def __init__(self, recordings: Iterable[Audio], context: Context) -> None:
        paths: dict[str, None] = {}
        commands: dict[str, None] = {}
        for audio in recordings:
            (commands if audio.piped else paths)[audio.source] = None
        opaque = []
        piped_files: set[str] = set()  # a command may take a part of a recording that is too long
        for command in commands:
            if inputs := pipe_inputs(command):
                piped_files.update(map(os.path.abspath, inputs.files))
            else:
                opaque.append(command)
        paths.update(dict.fromkeys(sorted(piped_files)))
        self.has_opaque_pipes = bool(opaque)
        self._files = file_contents(paths, context, lambda path: path not in piped_files and is_too_long(path))
        self._pipes = _pipe_outputs(opaque, context) if opaque else {}

    def of(self, audio: Audio) -> Content:
        whole = self.recording(audio)
        key = whole.key
        if audio.start or audio.end >= 0 or audio.channel:
            key = digest(key, float(audio.start), float(audio.end), audio.channel)
        if audio.effects:
            key = digest(key, REVISIONS["effects"], audio.effects)
        return whole if key is whole.key else whole._replace(key=key)

    def recording(self, audio: Audio) -> Content:
        if not audio.piped:
            file = self._files[audio.source]
            return file if audio.offset is None else file._replace(key=digest(file.key, audio.offset))
        if audio.source not in self._pipes:
            inputs = pipe_inputs(audio.source)
            gone = Content(FAILED, UNREADABLE_STAMP)
            files = [self._files.get(os.path.abspath(name), gone) for name in inputs.files] if inputs else [gone]
            keys = [file.key for file in files]
            key = digest(inputs and inputs.words, keys)
            if inputs and MIX_WORD in inputs.words:
                key = digest(key, REVISIONS["effects"])
            self._pipes[audio.source] = Content(key, sum(file.stamp for file in files), tuple(keys))
        return self._pipes[audio.source]


@lru_cache(8)
def _digest_at(path: str, stamp: str) -> str:
    """The stamp keeps a recording from being read again for each of its segments."""
    return content_digest(path)


def check_unchanged(audio: Audio, planned: Content) -> None:
    """For a job that has read the audio. A result of other audio than its key names would mislead every later run."""
    try:
        statuses = [(path, os.stat(path)) for path in audio.files()]
        unchanged = shared_stamp(status for _, status in statuses) == planned.stamp
        if not unchanged and planned.files:  # each node may have a copy of its own
            unchanged = tuple(_digest_at(path, stamp_of(status)) for path, status in statuses) == planned.files
    except OSError:
        unchanged = False
    if not unchanged:
        raise BadAudio(f"{audio.entry}: it changed while the run was under way, or differs on this node")
