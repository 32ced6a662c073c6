"""Kaldi's option files: one `--key=value` a line, read into a frozen dataclass."""

import dataclasses
import difflib
from collections.abc import Collection, Iterable
from math import isfinite
from pathlib import Path
from typing import Any, TypeVar

from voxstage.errors import VoxstageError
from voxstage.files import write_lines
from voxstage.kaldi.tables import TableError, read_lines

T = TypeVar("T")
BOOLEANS = {"true": True, "t": True, "1": True, "": True, "false": False, "f": False, "0": False}
EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


def read_options(path: Path, defaults: T, *, several_a_line: bool = False) -> T:
    """`defaults` with the file's values put in. An unknown key is an error; the last repeat wins, as in Kaldi."""
    known = {field.name: getattr(defaults, field.name) for field in dataclasses.fields(defaults)}  # type: ignore[arg-type]
    ignored: Collection[str] = getattr(defaults, "WITHOUT_EFFECT", ())
    values: dict[str, Any] = {}
    for number, line in read_lines(path):
        text = line.partition("#")[0].strip()
        settings: Iterable[str] = text.split() if several_a_line else filter(None, [text])
        for setting in settings:
            key, _, value = (part.strip() for part in setting.partition("="))
            if not key.startswith("--") or len(key.split()) > 1:
                raise TableError(path, number, f"expected --key=value, but found {setting!r}")
            name = key[2:].lower().replace("-", "_")
            if name in ignored:
                continue
            if name not in known:
                close = difflib.get_close_matches(name, known, 1)
                hint = f"; did you mean --{close[0].replace('_', '-')}?" if close else ""
                raise TableError(path, number, f"{key} is not a known option{hint}")
            kind = type(known[name])
            try:
                values[name] = _convert(value.strip("'\""), kind)
            except (KeyError, ValueError):
                raise TableError(path, number, f"{key} takes {EXPECTED[kind]}, but found {value!r}") from None
    try:
        return dataclasses.replace(defaults, **values)  # type: ignore[type-var]
    except VoxstageError as error:
        raise VoxstageError(f"{path}: {error}") from None


def write_options(path: Path, options: Any) -> None:
    values = dataclasses.asdict(options)
    write_lines(path, (f"--{key.replace('_', '-')}={str(value).lower()}" for key, value in values.items()))


def _convert(text: str, kind: type) -> Any:
    value = BOOLEANS[text.lower()] if kind is bool else kind(text)
    if kind is float and not isfinite(value):
        raise ValueError(text)
    return value
