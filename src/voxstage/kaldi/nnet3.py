"""Kaldi's nnet3 networks, binary or text: the graph of nodes, and the components that those apply."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import VoxstageError, require
from voxstage.kaldi.objects import Reader
from voxstage.kaldi.tables import read_lines

NODE_KINDS = ("input-node", "component-node", "dim-range-node", "output-node")
HEAD = re.compile(rb"(\0B)?\s*<Nnet3>(?P<nodes>[^\0]*?)<NumComponents>")
COMPONENT = re.compile(rb"<ComponentName>\s+(?P<name>\S+)\s+<(?P<kind>\w+)>\s")


class Call(NamedTuple):
    """A function in a descriptor, such as `Offset(tdnn1, -2)`."""

    function: str
    arguments: tuple["Descriptor", ...]


Descriptor = Call | str  # a word is a node's name or a number


@dataclass(frozen=True)
class Node:
    kind: str
    settings: dict[str, str]

    @property
    def input(self) -> Descriptor:
        words = iter(re.findall(r"[^\s(),]+\(?|\)", self.settings["input"]))
        return _descriptor(next(words, ")"), words)


def _descriptor(word: str, rest: Iterator[str]) -> Descriptor:
    if not word.endswith("("):
        return word
    arguments = []
    while (following := next(rest, "")) != ")":
        require(bool(following), f"a bracket of {word[:-1]} is never closed")
        arguments.append(_descriptor(following, rest))
    return Call(word[:-1], tuple(arguments))


def _nodes(lines: Iterable[str], path: Path) -> dict[str, Node]:
    nodes = {}
    for line in filter(None, (line.partition("#")[0].strip() for line in lines)):
        kind, *parts = re.split(r"\s+([\w-]+)=", line)
        settings = {name: value.strip("'\"") for name, value in zip(parts[::2], parts[1::2], strict=True)}
        if kind not in NODE_KINDS or "name" not in settings:
            raise VoxstageError(f"{path}: expected a line such as 'output-node name=...', but found {line[:100]!r}")
        nodes[settings["name"]] = Node(kind, settings)
    return nodes


@dataclass(frozen=True)
class Component:
    """A field is read only when it is asked for, so the many that serve training need not be known."""

    label: str  # for messages
    kind: str
    content: bytes = field(repr=False)  # from the opening tag to the closing one
    is_binary: bool

    def has(self, name: str) -> bool:
        return f"<{name}>".encode() in self.content

    def reader(self, name: str) -> Reader:
        """At the value of this field."""
        tag = f"<{name}>".encode()
        require(self.has(name), f"{self.label} has no {tag.decode()} (damaged?)")
        stream: io.BufferedReader = io.BufferedReader(io.BytesIO(self.content))
        stream.seek(self.content.index(tag) + len(tag) + 1)
        return Reader(stream, self.label, len(self.content), binary=self.is_binary)

    def array(self, name: str) -> Array:
        values = self.reader(name).array().astype(np.float32, copy=False)
        require(bool(np.isfinite(values).all()), f"{self.label} has NaN or infinity in <{name}>")
        return values


@dataclass(frozen=True)
class Nnet:
    path: Path
    nodes: dict[str, Node]
    components: dict[str, Component]

    @classmethod
    def read(cls, path: Path, config: Path | None = None) -> Self:
        """The nodes in `config` replace those of the same names, as with `nnet3-copy --nnet-config`."""
        content = path.read_bytes()
        head = HEAD.match(content)
        if head is None:
            raise VoxstageError(f"{path} is not a raw nnet3 network, as `nnet3-copy` writes it")
        nodes = _nodes(head["nodes"].decode(errors="replace").splitlines(), path)
        if config:
            nodes |= _nodes((line for _, line in read_lines(config)), config)
        components = {}
        end = head.end()
        while start := COMPONENT.search(content, end):
            name, kind = start["name"].decode(errors="replace"), start["kind"].decode()
            end = content.find(f"</{kind}>".encode(), start.end())
            require(end >= 0, f"{path}: the file ends too soon (truncated?)")
            body = content[start.end() : end]
            components[name] = Component(f"{path}: the component {name}", kind, body, is_binary=bool(head[1]))
        require(b"</Nnet3>" in content[end:], f"{path}: the file ends too soon (truncated?)")
        return cls(path, nodes, components)
