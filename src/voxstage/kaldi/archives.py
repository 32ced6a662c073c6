"""Archives and scp files of vectors and matrices.

kaldiio writes entries and unpacks compressed ones. Its readers would unpickle `PKL` entries, run commands named in
an scp file and misread some text, so all reading goes through here.
"""

import io
import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np
from kaldiio.matio import write_array
from numpy.lib.stride_tricks import sliding_window_view

from voxstage.arrays import Array
from voxstage.errors import VoxstageError
from voxstage.files import atomic, write_lines
from voxstage.kaldi.objects import Reader
from voxstage.kaldi.tables import TableError, read_keyed
from voxstage.long_arrays import MEMORY_BYTES, LongArray, Series, blocks

PACKED_HEADER = struct.Struct("<6xffii")
LOCATION = re.compile(r"(?P<path>.+?)(?::(?P<offset>\d{1,18}))?(?:\[(?P<range>[\d:,]+)\])?", re.DOTALL)


def encode(values: Array, *, text: bool = False) -> bytes:
    """What follows `key ` in an archive. Text is for vectors, and keeps every bit of a float32."""
    values = np.asarray(values, np.float32)
    if text:
        # kaldiio takes a vector whose first value has no dot for integers, so that one always gets a dot.
        return ((" [ %#.9g " + "%.9g " * (len(values) - 1) + "]\n") % tuple(values.tolist())).encode()
    stream = io.BytesIO()
    write_array(stream, values)
    return stream.getvalue()


def encode_in_parts(values: Series) -> Iterator[bytes]:
    """The bytes of `encode`, never all in memory."""
    kind = b"\0BFM " if len(values.shape) == 2 else b"\0BFV "
    yield kind + b"".join(struct.pack("<bi", 4, size) for size in values.shape)
    for block in blocks(values):
        yield block.astype("<f4", copy=False).tobytes()


def encode_packed(matrix: Array) -> bytes:
    """Kaldi's compression to two bytes an element, in which any run of rows can be read alone."""
    stream = io.BytesIO()
    write_array(stream, np.asarray(matrix, np.float32), compression_method=3)
    return stream.getvalue()


def read_packed_rows(path: Path, offset: int, first: int, count: int) -> Array:
    with path.open("rb", buffering=0) as stream:
        stream.seek(offset)
        lowest, span, _, columns = PACKED_HEADER.unpack(stream.read(PACKED_HEADER.size))
        stream.seek(2 * first * columns, io.SEEK_CUR)
        levels = np.frombuffer(stream.read(2 * count * columns), "<u2").reshape(count, columns)
    return levels * np.float32(span / 65535) + np.float32(lowest)


def split_location(location: str) -> tuple[str, int, str]:
    """`path:offset[range]` as its parts. The last two may be absent."""
    match = LOCATION.fullmatch(location)
    if match is None:
        raise VoxstageError("an archive location is empty")
    return match["path"], int(match["offset"] or 0), match["range"] or ""


def read_scp(path: Path) -> dict[str, str]:
    """Key to location."""
    table = {}
    for number, (key, location) in read_keyed(path, "<id> <archive:offset>..."):
        if location.endswith("|"):
            raise TableError(path, number, "only wav.scp may hold commands; write their output to an archive first")
        table[key] = location
    return table


class Loader:
    """Loads by location, and keeps the last archive open."""

    def __init__(self) -> None:
        self._stream: io.BufferedReader | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None

    def load(self, key: str, location: str) -> Array:
        return _read_entry(*self._seek(key, location))

    def load_series(self, key: str, location: str) -> Series:
        """A long entry of plain floats stays in its archive."""
        reader, ranges = self._seek(key, location)
        start = reader.stream.tell()
        kind, shape = reader.header() if reader.binary and not ranges else ("", ())
        if kind not in ("FM", "FV") or 4 * math.prod(shape) <= MEMORY_BYTES:
            reader.stream.seek(start)
            return _read_entry(reader, ranges)
        values = LongArray(open(reader.stream.name, "rb"), shape, "<f4", reader.stream.tell())  # noqa: SIM115
        if reader.stream.tell() + values.nbytes > reader.size:
            raise reader.error("the file ends too soon (truncated?)")
        for block in blocks(values):
            _check_finite(reader, block)
        return values

    def shape(self, key: str, location: str) -> tuple[int, ...]:
        reader, ranges = self._seek(key, location)
        return reader.header()[1] if reader.binary and not ranges else self.load(key, location).shape

    def _seek(self, key: str, location: str) -> tuple[Reader, str]:
        path, offset, ranges = split_location(location)
        name = f"{key} at {location}"
        try:
            if self._stream is None or self._stream.name != path:
                self.__exit__()
                self._stream = open(path, "rb")  # noqa: SIM115
            self._stream.seek(offset)
        except OSError as error:
            raise VoxstageError(f"{name}: {error.strerror}") from None
        return Reader(self._stream, name), ranges


def _read_entry(reader: Reader, ranges: str) -> Array:
    values = reader.array()
    for axis, span in enumerate(ranges.split(",") if ranges else []):
        if span == ":":
            continue
        bounds = [int(bound) for bound in span.split(":") if bound]
        # Kaldi lets a row range end up to three frames late, for rounded segment times.
        if len(bounds) != 2 or axis >= values.ndim or not bounds[0] <= bounds[1] < values.shape[axis] + 3:
            raise reader.error(f"the range [{ranges}] does not fit the shape {values.shape}")
        values = values[(slice(None),) * axis + (slice(bounds[0], bounds[1] + 1),)]
    _check_finite(reader, values)
    return values.astype(np.float32, copy=False)


def _check_finite(reader: Reader, values: Array) -> None:
    if not np.isfinite(values).all():
        raise reader.error("the entry holds NaN or infinity")


def load_vectors(locations: Mapping[str, str]) -> Array:
    """(entries, dim) float32, from vectors of one dimension."""
    keys = list(locations)
    with Loader() as loader:
        first = loader.load(keys[0], locations[keys[0]])
        matrix, pending = np.empty((len(keys), first.size), np.float32), np.ones(len(keys), bool)
        by_archive: dict[str, list[tuple[int, int]]] = {}
        for row, location in enumerate(locations.values()):
            path, _, offset = location.rpartition(":")
            if offset.isdecimal() and len(offset) < 19:
                by_archive.setdefault(path, []).append((row, int(offset)))
        for path, places in by_archive.items():
            pending[_gather(path, np.array(places), matrix)] = False
        for row in np.flatnonzero(pending).tolist():
            vector = loader.load(keys[row], locations[keys[row]])
            if vector.shape != matrix.shape[1:] or not vector.size:
                raise VoxstageError(
                    f"{keys[row]} at {locations[keys[row]]} has the shape {vector.shape}, not ({first.size},)"
                )
            matrix[row] = vector
    return matrix


def _gather(path: str, places: Array, matrix: Array) -> Array:
    """Fill the (row, offset) places that hold sound binary float32 vectors, many at a time. Returns those rows."""
    header = np.frombuffer(b"\0BFV \4" + matrix.shape[1].to_bytes(4, "little"), np.uint8)
    length, filled = len(header) + 4 * matrix.shape[1], [np.zeros(0, int)]
    if matrix.size and Path(path).is_file() and (size := Path(path).stat().st_size) >= length:
        places = places[places[:, 1] <= size - length]
        for first in range(0, len(places), 4096):
            rows, offsets = places[first : first + 4096].T
            # Mapped anew each time, so that the pages already read do not count as our memory.
            block = sliding_window_view(np.memmap(path, mode="r"), length)[offsets]
            matrix[rows] = values = block[:, len(header) :].copy().view("<f4")
            filled.append(rows[(block[:, : len(header)] == header).all(1) & np.isfinite(values).all(1)])
    return np.concatenate(filled)


def write_archive(archive: Path, payloads: Iterable[tuple[str, bytes]]) -> None:
    with atomic(archive) as stream:
        stream.writelines(f"{key} ".encode() + payload for key, payload in payloads)


def write_vectors(scp: Path, payloads: Iterable[tuple[str, bytes]]) -> None:
    """Write encoded entries to the .ark beside `scp`. The old scp goes first, so it never points into a new archive."""
    archive = scp.with_suffix(".ark").absolute()
    lines = []
    with atomic(archive) as stream:
        for key, payload in payloads:
            stream.write(f"{key} ".encode())
            lines.append(f"{key} {archive}:{stream.tell()}")
            stream.write(payload)
        stream.flush()
        scp.unlink(missing_ok=True)
    write_lines(scp, lines)
