"""Map a computation over items, in shards, and compute only the results that the cache lacks."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

from voxstage.errors import VoxstageError, some
from voxstage.jobs.cache import Cache
from voxstage.jobs.job import Job
from voxstage.jobs.journal import Entry, Journal, Payload, read_entries
from voxstage.jobs.options import Jobs
from voxstage.jobs.shards import FILE_SYSTEM_WAIT, Progress, discard_plans, run_shards

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    """Where a step keeps its work, and how it runs jobs."""

    cache: Cache
    logs: Path
    jobs: Jobs | None = None  # None: all in this process
    force: bool = False  # compute even what the cache has


class Result(NamedTuple):
    key: str
    payload: Payload = b""  # empty if the item can have no result, as silence has no vector
    length: int = 0
    note: str = ""
    audio_hash: int = 0


class Failure(NamedTuple):
    """It is not kept, since its cause may pass."""

    name: str
    reason: str


class Worker(Protocol):
    number: int

    def tick(self, count: int = 1) -> None: ...


class Computation(ABC, Generic[T]):
    """What to do with items of type T. It is pickled for the jobs."""

    kind: ClassVar[str]  # its folder in the cache

    @property
    @abstractmethod
    def signature(self) -> str:
        """A key of its settings. Results with one signature lie together, so that a search skips all others."""

    @abstractmethod
    def name(self, item: T) -> str: ...

    @abstractmethod
    def keys(self, item: T) -> Sequence[str]:
        """One for each result of the item. It covers all that the result depends on, the revision too."""

    @abstractmethod
    def weights(self, items: Sequence[T]) -> list[float]:
        """In proportion to the time that each takes."""

    @abstractmethod
    def compute(self, items: Iterator[T], worker: Worker) -> Iterator[Result | Failure]:
        """For each item, its results or a failure. It ticks as it goes."""

    def progress(self, items: Sequence[T], weights: Sequence[float]) -> Progress:
        """What the ticks of `compute` come to."""
        return Progress(len(items), "utt")

    def is_light(self, items: Sequence[T]) -> bool:
        """Whether these take less time than starting a job does."""
        return False


@dataclass(frozen=True)
class Results:
    entries: dict[str, Entry]  # by key
    failures: dict[str, str]  # by name
    computed: int  # items


def cached_map(computation: Computation[T], items: Sequence[T], context: Context, label: str) -> Results:
    """The logs are `<label>.N.log`."""
    folder = _folder(computation, context.cache)
    missing = {key for item in items for key in computation.keys(item)}
    entries = {} if context.force else _take(folder.glob("*.ark"), missing)
    due = [item for item in items if not missing.isdisjoint(computation.keys(item))]
    if context.jobs:
        context.cache.register()
    if not due:
        discard_plans(context.logs / label)
        return Results(entries, {}, 0)
    run = context.cache.new_run()
    # An item may lack only some of its results. The others are not stored twice.
    tasks = ((item, [key for key in computation.keys(item) if key not in missing]) for item in due)
    if context.jobs is None or computation.is_light(due):
        failures = _work(computation, folder, run, tasks, _ThisProcess())
    else:
        weights = computation.weights(due)
        ticks = computation.progress(due, weights)
        work = partial(_work_in_job, computation, folder, run)
        parts = run_shards(work, tasks, weights, jobs=context.jobs, log=context.logs / label, ticks=ticks)
        failures = {name: reason for part in parts for name, reason in part.items()}
    deadline = time.monotonic() + FILE_SYSTEM_WAIT
    while True:
        entries |= _take(folder.glob(f"{run}.*.ark"), missing)
        lacking = (computation.name(item) for item in due if not missing.isdisjoint(computation.keys(item)))
        absent = [name for name in lacking if name not in failures] if missing else []
        if not absent:
            return Results(entries, failures, len(due))
        if time.monotonic() > deadline:
            raise VoxstageError(f"the jobs left no result in {folder} for {some(absent)}; run again")
        time.sleep(1)


def uncached(computation: Computation[T], items: Sequence[T], cache: Cache) -> list[T]:
    """The items that `cached_map` would compute."""
    missing = {key for item in items for key in computation.keys(item)}
    _take(_folder(computation, cache).glob("*.ark"), missing)
    return [item for item in items if not missing.isdisjoint(computation.keys(item))]


def _folder(computation: Computation[T], cache: Cache) -> Path:
    return cache.root / computation.kind / computation.signature


def _take(archives: Iterable[Path], missing: set[str]) -> dict[str, Entry]:
    """The newest entry for each of the keys, which then leave `missing`."""
    entries: dict[str, Entry] = {}
    for archive in sorted(archives, reverse=True):
        if missing:
            found = read_entries(archive, missing)
            missing.difference_update(found)
            entries |= found
    return entries


class _ThisProcess:
    number = 0

    def tick(self, count: int = 1) -> None:
        """Nobody watches the progress of light work."""


def _work_in_job(computation: Computation[T], folder: Path, run: str, job: Job) -> dict[str, str]:
    failures = _work(computation, folder, run, job.items(), job)
    for name, reason in failures.items():
        print(f"{name}: {reason}")
    return failures


def _work(
    computation: Computation[T], folder: Path, run: str, tasks: Iterable[tuple[T, list[str]]], worker: Worker
) -> dict[str, str]:
    prefix = f"{run}.{worker.number}"
    # A scheduler may have killed an earlier attempt at this very shard.
    stored = {key for archive in folder.glob(f"{prefix}.*.ark") for key in read_entries(archive)}

    def items() -> Iterator[T]:
        for item, present in tasks:
            stored.update(present)
            if not stored.issuperset(computation.keys(item)):
                yield item

    failures = {}
    with ExitStack() as stack:
        journal = cache(lambda: stack.enter_context(Journal(folder, prefix)))  # no result, no archive
        for result in computation.compute(items(), worker):
            if isinstance(result, Failure):
                failures[result.name] = " ".join(result.reason.split())
            elif result.key not in stored:
                journal().add(*result)
    return failures
