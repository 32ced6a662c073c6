"""File stamps. They never decide a result: they only save reading a file that has not changed."""

import os
import time
from collections.abc import Iterable

ABSENT = "absent"
# A file that is written twice within one tick of its file system's clock has one stamp.
FINE_TICK_SECONDS = 0.02
COARSE_TICK_SECONDS = 2  # where times are whole seconds


def stamp_of(status: os.stat_result) -> str:
    """Changes whenever the file does. The change time catches `cp -p`, and the inode a link that was moved."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def is_settled(status: os.stat_result, moment: float) -> bool:
    """Whether any write after `moment` must give the file another stamp."""
    tick = FINE_TICK_SECONDS if status.st_ctime_ns % 10**9 else COARSE_TICK_SECONDS
    return status.st_ctime < moment - tick


def settled_stamp(path: str | os.PathLike[str], moment: float) -> str | None:
    """The stamp of a file that was read after `moment`; None if it was too new for the stamp to stand for it."""
    try:
        status = os.stat(path)
    except OSError:
        return ABSENT
    return stamp_of(status) if is_settled(status, moment) else None


def still_hold(stamps: dict[str, str | None]) -> bool:
    """Whether there are any, and each file still has its settled stamp."""
    now = time.time()
    return bool(stamps) and all(stamp and stamp == settled_stamp(path, now) for path, stamp in stamps.items())


def shared_stamp(statuses: Iterable[os.stat_result]) -> int:
    """A stamp of several files that every node agrees on, for a job to see that they are as they were planned."""
    return sum(status.st_size + status.st_mtime_ns for status in statuses)
