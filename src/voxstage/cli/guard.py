"""What every program shares: errors as messages, and an orderly end on a signal."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from voxstage.errors import VoxstageError


def run_guarded(
    name: str, main: Callable[[], int | None], *, interrupted: int = 130, leave: Callable[[int], NoReturn] = sys.exit
) -> NoReturn:
    """`leave` ends the process after a success."""

    def interrupt(*_: object) -> None:
        for number in watched:
            signal.signal(number, lambda *_: None)  # let the cleaning up finish
        raise KeyboardInterrupt

    gc.set_threshold(1_000_000)  # by default it rescans tables of a million rows, and all of torch, again and again
    _reopen_closed_streams(name)
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    watched = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        watched.append(signal.SIGHUP)
    for number in watched:
        signal.signal(number, interrupt)
    try:
        status = main() or 0
        sys.stdout.flush()
        leave(status)
    except KeyboardInterrupt:
        print(f"{name}: interrupted", file=sys.stderr)
        sys.exit(interrupted)
    except BrokenPipeError:  # as in `voxstage models | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except VoxstageError as error:
        sys.exit(f"{name}: error: {error}")
    except OSError as error:
        sys.exit(f"{name}: error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")


def _reopen_closed_streams(name: str) -> None:
    """Else the next file to be opened would take a closed stream's number, and what is printed."""
    for number, stream in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, stream) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, stream, open(number, "w" if number else "r"))  # noqa: SIM115
    if sys.__stdout__ is None:
        print(f"{name}: note: standard output is closed, so no result is printed", file=sys.stderr)


def follow_owner() -> None:
    """If the parent has named itself in VOXSTAGE_OWNER, end when it does, even if it is killed outright."""
    owner = os.environ.pop("VOXSTAGE_OWNER", "")
    if owner != str(os.getppid()):
        return

    def watch() -> None:
        while str(os.getppid()) == owner:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
