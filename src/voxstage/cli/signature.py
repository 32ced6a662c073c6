"""A command line from a function's signature, so that each option is declared once.

Plain parameters are arguments and keyword-only ones are options. `Annotated` holds the help, and a dataclass stands
for all of its fields. A list takes several arguments, and a tuple an option that may be repeated.
"""

import argparse
import dataclasses
import inspect
import shlex
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin

from voxstage.errors import VoxstageError, flag
from voxstage.kaldi.tables import TableError, read_lines

Parameter = inspect.Parameter


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise VoxstageError(f"{message}\n{self.format_usage().strip()}")


def _boolean(text: str) -> bool:
    if text not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"takes true or false, but got {text!r}")
    return text == "true"


def _optional(kind: Callable[[str], Any]) -> Callable[[str], Any]:
    """An empty word is no value, so that a script can pass on an option that it was not given."""

    def convert(text: str) -> Any:
        return kind(text) if text else None

    convert.__name__ = kind.__name__  # for argparse's message
    return convert


class _Repeated(argparse.Action):
    def __call__(self, parser: object, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if value is not None:
            setattr(namespace, self.dest, (*getattr(namespace, self.dest), value))


def _is_group(parameter: Parameter) -> bool:
    return dataclasses.is_dataclass(parameter.annotation)


def _leaves(function: Callable[..., Any], *, nested: bool = False) -> Iterator[Parameter]:
    for parameter in inspect.signature(function).parameters.values():
        if _is_group(parameter):
            yield from _leaves(parameter.annotation, nested=True)
        else:
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY) if nested else parameter


def _declare(parser: argparse.ArgumentParser, parameter: Parameter) -> None:
    kind, text = get_args(parameter.annotation)
    settings: dict[str, Any] = {}
    if get_origin(kind) in (UnionType, Union):
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        settings["choices"] = get_args(kind)
        kind = str
    if get_origin(kind) is list:
        settings["nargs"] = "+"
        kind = get_args(kind)[0]
    if is_repeated := get_origin(kind) is tuple:
        settings["action"] = _Repeated
        kind = get_args(kind)[0]
        text += "; may be repeated"
    default = parameter.default
    if default not in (Parameter.empty, None, "", ()):
        text += f" (default: {str(default).lower() if kind is bool else default})"
    convert = _boolean if kind is bool else kind
    if default is None or is_repeated:
        convert = _optional(convert)
    settings |= {"type": convert, "help": text.replace("%", "%%"), "default": default}
    if parameter.kind is Parameter.KEYWORD_ONLY:
        shown = None if "choices" in settings else {bool: "true|false", int: "N", float: "X", Path: "PATH"}.get(kind)
        parser.add_argument(flag(parameter.name), required=default is Parameter.empty, metavar=shown, **settings)
    else:
        optional: dict[str, Any] = {} if default is Parameter.empty else {"nargs": "?"}
        parser.add_argument(parameter.name, **settings, **optional)


def _config_words(path: Path) -> Iterator[str]:
    """A Kaldi `--config` file: `name=value` lines in the shell's quoting."""
    for number, line in read_lines(path):
        try:
            words = shlex.split(line, comments=True)
        except ValueError as error:
            raise TableError(path, number, str(error)) from None
        for word in words:
            name, equals, value = word.partition("=")
            if not equals:
                raise TableError(path, number, f"expected name=value, but found {word!r}")
            yield f"{flag(name)}={value}"


def _build(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        arguments[name] = _build(parameter.annotation, values) if _is_group(parameter) else values[name]
    return function(**arguments)


def _joined(words: list[str], options: Mapping[str, type]) -> Iterator[str]:
    """A bare boolean gains its value, and a value such as -reverb is tied to its option."""
    rest = words[::-1]
    while rest:
        word, following = rest.pop(), "".join(rest[-1:])
        if options.get(word) is bool and following not in ("true", "false"):
            yield f"{word}=true"
        elif word in options and following.startswith("-") and not following.startswith("--"):
            yield f"{word}={rest.pop()}"
        else:
            yield word


def call(
    function: Callable[..., Any], name: str, words: list[str], defaults: Mapping[str, object] | None = None
) -> Any:
    """`defaults` replace those of the options that the function has."""
    parser = _Parser(prog=name, description=inspect.getdoc(function), allow_abbrev=False)
    leaves = [leaf.replace(default=(defaults or {}).get(leaf.name, leaf.default)) for leaf in _leaves(function)]
    for parameter in leaves:
        _declare(parser, parameter)
    parser.add_argument("--config", type=Path, metavar="PATH", help="name=value lines; the command line wins")
    line = list(_joined(words, {flag(leaf.name): get_args(leaf.annotation)[0] for leaf in leaves}))
    configs = [Path(path) for option, path in pairwise(words) if option == "--config" and path]
    front = [word for path in configs for word in _config_words(path)]
    given = {word.partition("=")[0] for word in line}
    front = [word for word in front if word.partition("=")[0] not in given]  # also where an option may be repeated
    return _build(function, vars(parser.parse_intermixed_args(front + line)))
