"""What Kaldi's line filters share. They read files, pipes or standard input, and pass on bytes in any encoding."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, NamedTuple

from voxstage.console import say
from voxstage.errors import VoxstageError, counted, require, some
from voxstage.names import as_id

FIELD = re.compile(r"[^ \t\n\r\f\v]+")  # as for Kaldi, other spaces are part of a word
Input = Annotated[str, "the file to read; - is standard input"]
Fields = Annotated[str, "the fields to map, from 1, such as 2, 2-4 or 2-; all if not given"]


class Line(NamedTuple):
    source: str
    number: int
    text: str
    fields: list[str]

    def error(self, problem: str) -> VoxstageError:
        return VoxstageError(
            f"{'standard input' if self.source == '-' else self.source}, line {self.number}: {problem}"
        )

    def check(self, form: str, least: int, most: float = float("inf")) -> list[str]:
        """Its fields, if they are so many."""
        if not least <= len(self.fields) <= most:
            raise self.error(f"expected '{form}', but found {self.text[:100]!r}")
        return self.fields


def as_key(word: str) -> str:
    """The form in which the steps write an id."""
    return word if word.isascii() else as_id(word)


def read(source: str, *, blank: bool = False) -> Iterator[Line]:
    """Without the blank lines, unless they are asked for."""
    is_input = source == "-"
    name = sys.stdin.fileno() if is_input else source
    with open(name, encoding="utf-8", errors="surrogateescape", closefd=not is_input) as stream:
        for number, raw in enumerate(stream, 1):
            text = raw.removesuffix("\n").removeprefix("\ufeff")
            line = Line(source, number, text, FIELD.findall(text))
            if "\0" in text:
                raise line.error("found a NUL byte; save the file as UTF-8 text")
            if line.fields or blank:
                yield line


def write(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def read_symbols(source: str) -> dict[str, int]:
    """A symbol table, such as a list of languages with their numbers."""
    symbols: dict[str, int] = {}
    for line in read(source):
        symbol, number = line.check("<symbol> <number>", 2, 2)
        if not number.isdecimal():
            raise line.error(f"expected a whole number, but found {number!r}")
        if symbols.setdefault(as_key(symbol), int(number)) != int(number):
            raise line.error(f"{symbol} already has another number")
    return symbols


def _field_range(text: str) -> slice:
    match = re.fullmatch(r"([1-9]\d*)?([-:]?)([1-9]\d*)?", text)
    if match is None:
        raise VoxstageError(f"-f takes fields counted from 1, such as 2, 2-4 or 2-, but got {text!r}")
    first, dash, last = match.groups()
    last = last if dash else first
    require(not (first and last) or int(first) <= int(last), f"-f {text} names no field")
    return slice(int(first or 1) - 1, int(last) if last else None)


def map_fields(
    source: str, fields: str, replacements: Mapping[str, str], table: str, fallback: Callable[[str], str] | None = None
) -> None:
    """Write the lines with these fields replaced. Without a `fallback`, a word that `table` lacks is an error."""
    chosen = _field_range(fields)
    unknown = set()

    def mapped(line: Line) -> str:
        words = line.fields
        for place in range(len(words))[chosen]:
            word = words[place]
            new = replacements.get(as_key(word))
            if new is None:
                if fallback is None:
                    raise line.error(f"{word} is not in {table}")
                unknown.add(word)
                new = fallback(word)
            words[place] = new
        return " ".join(filter(None, words))

    write(map(mapped, read(source, blank=True)))
    if unknown:
        say(f"note: {table} lacks {counted(len(unknown), 'word')}: {some(sorted(unknown))}")


def without_dialect(language: str) -> str:
    """Kaldi's language recipes write chinese.mandarin.taiwan for a kind of chinese."""
    return language.partition(".")[0]
