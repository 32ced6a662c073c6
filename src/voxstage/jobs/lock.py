"""One writer to a folder at a time. The kernel drops a dead process's lock, so none is ever left behind."""

import errno
import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from voxstage.errors import VoxstageError
from voxstage.files import remove_drafts

PATIENCE_SECONDS = 5  # for a run that was just killed to go away


def flock(descriptor: int, operation: int, directory: Path) -> None:
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise VoxstageError(
            f"{directory} is on a file system without flock ({error.strerror}), so two runs could overwrite each "
            "other. Work in another folder, or have it mounted with locks: on Lustre, with the option flock"
        ) from None


def acquire(descriptor: int, directory: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, directory)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise VoxstageError(f"another run is working in {directory}; wait for it to end, or stop it") from None
            time.sleep(0.05)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Hold the folder, and clear away the drafts of a writer that was killed."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ".lock").open("a") as stream:
        acquire(stream.fileno(), directory)
        remove_drafts(directory)
        remove_drafts(directory / "conf")
        yield


def is_held(path: Path) -> bool:
    try:
        with path.open() as stream:
            flock(stream.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB, path.parent)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
