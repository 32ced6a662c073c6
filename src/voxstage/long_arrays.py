"""Arrays along time, whose memory does not grow with a recording's length: a long one lies in a temporary file.

Code that takes a `Series` reads it by slices and builds its result with `collect`. For an utterance of ordinary
length that is one block, and plain numpy.
"""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import IO, Any

import numpy as np

from voxstage.arrays import Array

MEMORY_BYTES = 2**25  # 9 minutes of samples at 16 kHz, or 17 of an 80-band filterbank
BLOCK_BYTES = 2**23


class LongArray:
    """Rows in a file, which it closes. `np.asarray` loads them all."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: Any, offset: int = 0) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._file = file
        self._offset = offset
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        first, last, step = rows.indices(len(self))
        block = np.empty((max(last - first, 0), *self.shape[1:]), self.dtype)
        self._file.seek(self._offset + first * _row_bytes(self))
        if block.size and self._file.readinto(block.data) != block.nbytes:  # type: ignore[attr-defined]
            raise OSError(f"{self._file.name} became shorter while it was read")
        return block[::step]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    @property
    def nbytes(self) -> int:
        return len(self) * _row_bytes(self)


Series = Array | LongArray


def _row_bytes(series: Series) -> int:
    return max(1, math.prod(series.shape[1:]) * series.dtype.itemsize)


def spans(series: Series, rows: int = 0) -> Iterator[slice]:
    """Of its blocks; by default of a size that suits memory. An empty series has one."""
    step = rows or max(1, BLOCK_BYTES // _row_bytes(series))
    return (slice(first, min(first + step, len(series))) for first in range(0, max(1, len(series)), step))


def blocks(series: Series, rows: int = 0) -> Iterator[Array]:
    return (series[span] for span in spans(series, rows))


def equal_parts(count: int, parts: int) -> list[slice]:
    """As `np.array_split` divides `count` rows."""
    size, longer = divmod(count, parts)
    edges = [number * size + min(number, longer) for number in range(parts + 1)]
    return [slice(first, last) for first, last in pairwise(edges)]


def collect(parts: Iterable[Array]) -> Series:
    """One or more blocks, joined."""
    coming = iter(parts)
    held = []
    size = 0
    for part in coming:
        held.append(part)
        size += part.nbytes
        if size > MEMORY_BYTES:
            return _spill(held, coming)
    return held[0] if len(held) == 1 else np.concatenate(held)


def _spill(held: list[Array], rest: Iterator[Array]) -> LongArray:
    file = tempfile.TemporaryFile(prefix="voxstage-")  # noqa: SIM115
    count = 0
    try:
        for part in chain(held, rest):
            file.write(np.ascontiguousarray(part).data)
            count += len(part)
        file.flush()
    except OSError as error:
        error.filename = error.filename or f"{tempfile.gettempdir()} (set TMPDIR to use another disk)"
        raise
    return LongArray(file, (count, *held[0].shape[1:]), held[0].dtype)


def mapped(series: Series, function: Callable[[Array], Array], reach: int = 0) -> Series:
    """`function(series)`, where each row of the result depends on those within `reach` of it."""

    def of_block(span: slice) -> Array:
        first = max(span.start - reach, 0)
        return function(series[first : span.stop + reach])[span.start - first : span.stop - first]

    return collect(map(of_block, spans(series)))


def selected(series: Series, kept: Series) -> Series:
    """`series[kept]`, for a boolean in each row."""
    return collect(series[span][kept[span]] for span in spans(series))


def count_true(series: Series) -> int:
    return sum(int(np.count_nonzero(block)) for block in blocks(series))


def without_column_means(series: Series) -> Series:
    means = column_means(series).astype(np.float32)
    return mapped(series, lambda block: block - means)


def column_means(series: Series) -> Array:
    """In float64."""
    return np.asarray(sum(block.sum(0, dtype=np.float64) for block in blocks(series)) / len(series))
