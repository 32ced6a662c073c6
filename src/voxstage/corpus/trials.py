"""Trial lists: Kaldi's `enrol test [target|nontarget]` and VoxCeleb's `[1|0] enrol test`."""

from array import array
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.folder import SUFFIXES
from voxstage.errors import VoxstageError
from voxstage.files import write_lines
from voxstage.kaldi.tables import TableError, read_rows

MAX_TRIALS = 50_000_000
WORDS = {"target": 1, "nontarget": 0, "non-target": 0, "tgt": 1, "imp": 0, "true": 1, "false": 0}
DIGITS = {"1": 1, "0": 0}


class Trials(NamedTuple):
    enrol: list[str]  # the distinct names of each side, as they are written
    test: list[str]
    pairs: Array  # (trials, 2) into those
    is_target: Array | None


def _label_column(path: Path) -> int | None:
    """Decided by the first line that leaves no doubt, since ids may be 0 and 1 too."""
    for number, fields in read_rows(path, "<enrol> <test> [label]"):
        if len(fields) == 2:
            return None
        if fields[2].lower() in WORDS or (fields[2] in DIGITS and fields[0] not in DIGITS):
            return 2
        if fields[0] not in DIGITS:
            raise TableError(path, number, "expected '<enrol> <test> target|nontarget' or '1|0 <enrol> <test>'")
        if fields[2] not in DIGITS:
            return 0
    raise VoxstageError(f"{path} has no trials, or none that shows which column is the label")


def read_trials(path: Path) -> Trials:
    column = _label_column(path)
    form = {None: "<enrol> <test>", 2: "<enrol> <test> <target|nontarget>", 0: "<1|0> <enrol> <test>"}[column]
    enrol: dict[str, int] = {}
    test: dict[str, int] = {}
    pairs, labels, meanings = array("i"), array("b"), WORDS | DIGITS
    for number, fields in read_rows(path, form):
        if column is not None:
            if (label := meanings.get(fields.pop(column).lower())) is None:
                raise TableError(path, number, f"expected '{form}', as on the lines before")
            labels.append(label)
        pairs.append(enrol.setdefault(fields[0], len(enrol)))
        pairs.append(test.setdefault(fields[1], len(test)))
        if len(pairs) > 2 * MAX_TRIALS:
            raise VoxstageError(f"{path} has more than the limit of {MAX_TRIALS} trials; score it in parts")
    return Trials(
        list(enrol), list(test), np.array(pairs).reshape(-1, 2), None if column is None else np.array(labels, bool)
    )


def write_trials(path: Path, trials: Trials) -> None:
    """In Kaldi's form."""
    lines = (f"{trials.enrol[left]} {trials.test[right]}" for left, right in trials.pairs.tolist())
    if trials.is_target is not None:
        labels = ("target" if same else "nontarget" for same in trials.is_target)
        lines = (f"{line} {label}" for line, label in zip(lines, labels, strict=True))
    write_lines(path, lines)


class Names:
    """From a name in a trial list to an id: the id itself, or the end of its audio file's path."""

    def __init__(self, ids: Collection[str], paths: Mapping[str, str]) -> None:
        self._ids, self._paths = ids, paths

    @cached_property
    def _by_file(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for utt, path in self._paths.items():
            files.setdefault(path.rpartition("/")[2], []).append(utt)
        return files

    def find(self, name: str) -> str | None:
        if name in self._ids:
            return name
        path = name.replace("\\", "/").removeprefix("./")
        joined = (path.rpartition(".")[0] if path.lower().endswith(SUFFIXES) else path).replace("/", "-")
        if joined in self._ids:
            return joined
        candidates = self._by_file.get(path.rpartition("/")[2], [])
        matches = [utt for utt in candidates if self._paths[utt].endswith("/" + path.lstrip("/"))]
        if len(matches) > 1:
            raise VoxstageError(f"the trials name {name}, which fits both {matches[0]} and {matches[1]}; use the ids")
        return matches[0] if matches else None
