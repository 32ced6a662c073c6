"""Work for a command that has no folder of its own to leave it in."""

import dataclasses
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from voxstage.errors import require
from voxstage.jobs.cache import MARK, PRIVATE, Cache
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


@contextmanager
def lasting(result: Path, jobs: Jobs, cache: Path | None, *, force: bool = False) -> Iterator[Context]:
    """Like `resumable`, for work that later runs can use: it stays in `<result>.cache`, or in the `cache` named."""
    with resumable(result, jobs, force=force) as context:
        root = cache or result.with_name(f"{result.name}.cache")
        is_ours = not root.exists() or (root / MARK).exists() or (root.is_dir() and not any(root.iterdir()))
        require(is_ours, f"{root} exists, and is not a cache of voxstage; name another with --cache")
        root.mkdir(0o700, parents=True, exist_ok=True)
        kept = Cache.find(context.cache.user, root=root)
        kept.create()
        with kept.in_use():
            yield dataclasses.replace(context, cache=kept)
