"""What a run tells its user. It all goes to stderr, which leaves stdout to results."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PLAIN_LINE_SECONDS = 15


def say(message: str) -> None:
    if sys.stderr.isatty():
        from tqdm import tqdm

        tqdm.write(message, file=sys.stderr)
    else:
        print(message, file=sys.stderr, flush=True)


def clock(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(label: str, total: int, unit: str = "utt") -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the count done so far: a bar on a terminal, plain lines elsewhere."""
    if sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(desc=label, total=total, unit=unit, leave=False, dynamic_ncols=True) as bar:

            def move(done: int) -> None:
                bar.update(done - bar.n)

            yield move
        return

    shown = time.monotonic()
    first: tuple[float, int] | None = None

    def line(done: int) -> None:
        nonlocal shown, first
        now = time.monotonic()
        first = first or (now, done)
        if now - shown >= PLAIN_LINE_SECONDS:
            shown, gained = now, done - first[1]
            left = f", about {clock((now - first[0]) * (total - done) / gained)} left" if gained > 0 else ""
            say(f"  {label}: {done}/{total} {unit}{left}")

    yield line


def size(count: float) -> str:
    """Of a number of bytes."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
