"""Kaldi's serialised objects, binary or text: tokens, numbers, vectors and matrices.

Every size in a header is checked against the bytes that are left, before anything is allocated.
"""

import io
import math
import os
import struct
from typing import BinaryIO

import numpy as np
from kaldiio.matio import read_matrix_or_vector

from voxstage.arrays import Array
from voxstage.errors import VoxstageError

MAX_OBJECT_BYTES = 2**32
PLAIN = {"FV": "<f4", "DV": "<f8", "FM": "<f4", "DM": "<f8", "FP": "<f4", "DP": "<f8"}
COMPRESSED = {"CM": 1, "CM2": 2, "CM3": 1}  # bytes an element


class Reader:
    """Reads from a seekable stream, which is where Kaldi's binary mark would be unless `binary` is given."""

    def __init__(
        self, stream: io.BufferedReader, name: str, size: int | None = None, *, binary: bool | None = None
    ) -> None:
        self.stream, self.name = stream, name
        self.size = os.fstat(stream.fileno()).st_size if size is None else size
        if binary is None:
            start = stream.tell()
            if not (binary := stream.read(2) == b"\0B"):
                stream.seek(start)
        self.binary = binary

    def error(self, problem: str) -> VoxstageError:
        return VoxstageError(f"{self.name}: {problem}")

    def token(self) -> str:
        word = bytearray()
        while byte := self.stream.read(1):
            if not byte.isspace():
                word += byte
                if len(word) > 64:
                    raise self.error("this is not Kaldi's format")
            elif word:
                break
        if not word:
            raise self.error("the file ends too soon (truncated?)")
        return word.decode(errors="replace")

    def expect(self, *choices: str) -> str:
        if (found := self.token()) not in choices:
            raise self.error(f"expected {' or '.join(choices)}, but found {found!r}")
        return found

    def integer(self) -> int:
        if self.binary:
            width, value = struct.unpack("<bi", self._take(5))
            if width != 4:
                raise self.error("expected a 32-bit integer (damaged?)")
            return int(value)
        return int(self._floats(self.token().encode(), 1)[0])

    def integers(self) -> list[int]:
        if self.binary:
            count = max(self.integer(), 0)
            return list(struct.unpack(f"<{count}i", self._take(4 * count)))
        return [int(value) for value in self._floats(self._bracketed())]

    def boolean(self) -> bool:
        return (self._take(1).decode("latin-1") if self.binary else self.expect("T", "F")) == "T"

    def real(self) -> float:
        if self.binary:
            width = 4 if self._take(1) == b"\4" else 8
            return float(np.frombuffer(self._take(width), f"<f{width}")[0])
        return float(self._floats(self.token().encode(), 1)[0])

    def array(self) -> Array:
        """A vector or a matrix. Text is read as float64, whatever its first value looks like."""
        if not self.binary:
            lines = self._bracketed().split(b"\n")
            rows = [self._floats(line) for line in lines if line.strip()]
            if len(lines) == 1 or not rows:
                return rows[0] if rows else np.zeros(0)
            if len({len(row) for row in rows}) > 1:
                raise self.error("the rows of a matrix differ in length")
            return np.stack(rows)
        start = self.stream.tell()
        kind, shape = self.header()
        if kind in PLAIN:
            return self._elements(kind, math.prod(shape)).reshape(shape)
        body = math.prod(shape) * COMPRESSED[kind] + (8 * shape[1] if kind == "CM" else 0)
        length = self.stream.tell() - start + body
        self.stream.seek(start)
        return np.asarray(read_matrix_or_vector(io.BytesIO(b"\0B" + self._take(length))), np.float32)

    def header(self) -> tuple[str, tuple[int, ...]]:
        """The type and shape of a binary vector or matrix."""
        kind = self.expect("FV", "DV", "FM", "DM", *COMPRESSED)
        if kind in COMPRESSED:
            shape = struct.unpack("<8xii", self._take(16))
        else:
            shape = tuple(self.integer() for _ in range(1 if kind[1] == "V" else 2))
        if min(shape) < 0 or 4 * math.prod(shape) > MAX_OBJECT_BYTES:
            raise self.error(f"the shape {shape} is negative or above the limit of 4 GB an entry (damaged?)")
        return kind, shape

    def symmetric(self, dim: int) -> Array:
        """A (dim, dim) matrix that is stored as its lower triangle."""
        count = dim * (dim + 1) // 2
        if self.binary:
            kind = self.expect("FP", "DP")
            if (found := self.integer()) != dim:
                raise self.error(f"expected a matrix of dimension {dim}, but found {found}")
            packed = self._elements(kind, count)
        else:
            packed = self._floats(self._bracketed(), count)
        lower = np.tri(dim, dtype=bool)
        matrix = np.empty((dim, dim))
        matrix[lower] = matrix.T[lower] = packed
        return matrix

    def _check(self, length: int) -> None:
        if length > self.size - self.stream.tell():
            raise self.error("the file ends too soon (truncated?)")

    def _take(self, length: int) -> bytes:
        self._check(length)
        return self.stream.read(length)

    def _elements(self, kind: str, count: int) -> Array:
        self._check(count * np.dtype(PLAIN[kind]).itemsize)
        values = np.empty(count, PLAIN[kind])
        self.stream.readinto(values.data)
        return values

    def _bracketed(self) -> bytes:
        while (byte := self.stream.read(1)).isspace():
            pass
        if byte != b"[":
            raise self.error("expected a Kaldi vector or matrix")
        body = bytearray()
        while (ahead := self.stream.peek()) and len(body) <= MAX_OBJECT_BYTES:
            if (end := ahead.find(b"]")) >= 0:
                return bytes(body + self.stream.read(end + 1)[:-1])
            body += self.stream.read(len(ahead))
        raise self.error("a '[' is never closed (truncated?)")

    def _floats(self, text: bytes, count: int | None = None) -> Array:
        try:
            values = np.array(text.split(), dtype=np.float64)
        except ValueError:
            raise self.error(f"expected numbers, but found {text[:60]!r}") from None
        if count is not None and (len(values) != count or not np.isfinite(values).all()):
            raise self.error(f"expected {count} finite numbers, but found {text[:60]!r}")
        return values


class Writer:
    """Writes the binary form."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        stream.write(b"\0B")

    def token(self, *words: str) -> None:
        self.stream.write("".join(f"{word} " for word in words).encode())

    def integer(self, value: int) -> None:
        self.stream.write(struct.pack("<bi", 4, value))

    def integers(self, values: Array) -> None:
        self.integer(len(values))
        self.stream.write(np.ascontiguousarray(values, "<i4").data)

    def double(self, value: float) -> None:
        self.stream.write(struct.pack("<bd", 8, value))

    def array(self, values: Array, precision: str = "F") -> None:
        self._block(precision + "VM"[values.ndim - 1], values.shape, values)

    def symmetric(self, matrix: Array, precision: str = "F") -> None:
        self._block(precision + "P", matrix.shape[:1], matrix[np.tri(len(matrix), dtype=bool)])

    def _block(self, kind: str, shape: tuple[int, ...], values: Array) -> None:
        self.token(kind)
        for length in shape:
            self.integer(length)
        self.stream.write(np.ascontiguousarray(values, PLAIN[kind]).data)
