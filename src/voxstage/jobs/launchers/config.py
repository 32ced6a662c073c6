"""conf/queue.conf and conf/slurm.conf: from `--mem 2G` to the scheduler's own options."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from voxstage.errors import VoxstageError
from voxstage.kaldi.tables import TableError


@dataclass(frozen=True)
class Config:
    path: Path
    command: str
    rules: dict[tuple[str, str], str]  # (option, value or "*") to text
    defaults: dict[str, str]

    @classmethod
    def parse(cls, path: Path, lines: Iterable[tuple[int, str]]) -> Self:
        command, rules, defaults = "", {}, {}
        for number, raw in lines:
            line = raw.partition("#")[0].strip()
            if match := re.fullmatch(r"command\s+(.+)", line):
                command = match[1]
            elif match := re.fullmatch(r"option\s+([^=\s]+)=(\S+)\s*(.*)", line):
                rules[match[1].replace("-", "_"), match[2]] = match[3]
            elif match := re.fullmatch(r"default\s+([^=\s]+)=(\S+)", line):
                defaults[match[1].replace("-", "_")] = match[2]
            elif line:
                raise TableError(path, number, f"expected a 'command', 'option' or 'default' line, but found {line!r}")
        if not command:
            raise VoxstageError(f"{path} has no 'command' line")
        return cls(path, command, rules, defaults)

    def passes_on(self, option: str) -> bool:
        """Whether any value of it reaches the scheduler. Sites leave a line empty to accept an option and drop it."""
        return "$0" in self.rules.get((option, "*"), "")

    def submit_line(self, options: Mapping[str, str]) -> str:
        """Shell text, as the file's lines are. A value is one word in it, whatever it holds."""
        parts = [self.command]
        for name, value in (self.defaults | dict(options)).items():
            if (name, value) in self.rules:
                parts.append(self.rules[name, value])
            elif (name, "*") in self.rules:
                parts.append(self.rules[name, "*"].replace("$0", re.sub(r"([^\w.,:/@=+-])", r"\\\1", value)))
            else:
                raise VoxstageError(f"{self.path} has no line for --{name.replace('_', '-')} {value}")
        return " ".join(filter(None, parts))
