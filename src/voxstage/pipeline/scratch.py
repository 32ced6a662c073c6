"""Work for a command that has no folder of its own to leave it in."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from voxstage.jobs.cache import PRIVATE, Cache
from voxstage.jobs.cached_map import Context
from voxstage.jobs.lock import locked
from voxstage.jobs.options import Jobs


@contextmanager
def resumable(result: Path, jobs: Jobs, *, force: bool = False) -> Iterator[Context]:
    """In a folder beside the result, which only its owner can read. It stays for a rerun until the work succeeds."""
    folder = Path(os.path.abspath(result)).with_name(f"{result.name}.unfinished")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with locked(folder):
        yield Context(Cache(folder / PRIVATE, folder), folder, jobs, force)
        shutil.rmtree(folder)
