"""Trial keys as Kaldi, VoxCeleb, VoxSRC, SITW, CN-Celeb and NIST SRE write them."""

import csv
import re
from array import array
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import VoxstageError
from voxstage.files import write_lines
from voxstage.kaldi.tables import TableError, read_lines, split_fields
from voxstage.names import as_id

MAX_TRIALS = 50_000_000
WORDS = {
    **dict.fromkeys(["target", "tgt", "true"], 1),
    **dict.fromkeys(["nontarget", "non-target", "non_target", "imp", "impostor", "imposter", "false"], 0),
}
DIGITS = {"1": 1, "0": 0}
LABELS = WORDS | DIGITS
SIDES = ("a", "b")
MAX_TITLE_LINES = 20
HEADER_NAMES = {
    "enrol": re.compile(r"(model|enroll?(ment)?|ref(erence)?)(id|file|path|wav|utt)?|(utt|file|path|wav)1"),
    "test": re.compile(r"(segment|test|probe|com(parison)?)(id|file|path|wav|utt)?|(utt|file|path|wav)2"),
    "label": re.compile(r"targettype|label|target|istarget|key|same"),
    "side": re.compile(r"side|channel"),
}
FORMS = "'<enrol> <test> [target|nontarget]', '1|0 <enrol> <test>', or a header such as 'modelid segmentid targettype'"


class Trials(NamedTuple):
    enrol: list[str]  # the distinct names of each side, as they are written
    test: list[str]  # in a key that uses both sides of calls, these end in :a or :b
    pairs: Array  # (trials, 2) into those
    is_target: Array | None
    test_side: str = ""  # "a" if the key says so of all


class Layout(NamedTuple):
    """Which field is which."""

    delimiter: str  # empty for any white space
    width: int
    enrol: int = 0
    test: int = 1
    label: int | None = None
    side: int | None = None
    header_line: int = 0


def _fields(line: str, delimiter: str, width: int = 0) -> list[str]:
    if not delimiter:
        fields = split_fields(line, least=width or 2)
        return _fields(line, "\t") if width and len(fields) > width else fields  # a path may have spaces
    cells = line.split(delimiter)
    if '"' in line and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    fields = [cell.strip() for cell in cells]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _header_layout(number: int, line: str) -> Layout | None:
    delimiter = next((mark for mark in "\t,;" if mark in line), "")
    names = [re.sub(r"[\s_#-]", "", name.lower()) for name in _fields(line, delimiter)]
    places = {
        role: next((place for place, name in enumerate(names) if pattern.fullmatch(name)), None)
        for role, pattern in HEADER_NAMES.items()
    }
    enrol, test, label = places["enrol"], places["test"], places["label"]
    if enrol is None or test is None:
        return None
    if not set(names).isdisjoint(LABELS.keys() - {"target"}):
        return None
    # Without commas, `utt1 utt2` and `enrol test target` may as well be trials.
    has_form_of_trial = not delimiter.strip() and names[2:] in ([], ["target"])
    if has_form_of_trial and not names[enrol].endswith("id"):
        return None
    return Layout(delimiter, len(names), enrol, test, label, places["side"], number)


def _plain_layout(fields: list[str], delimiter: str) -> Layout | None:
    """Of a line that has a label or a side."""
    words = [field.lower() for field in fields]
    layout = Layout("" if delimiter == "\t" else delimiter, len(fields))
    if len(words) < 3 or any(word.endswith((",", ";")) for word in words):
        return None
    if words[2] in SIDES and words[3:] and words[3] in WORDS:  # SRE up to 2012
        return layout._replace(side=2, label=3)
    if words[2] in WORDS or (words[2] in DIGITS and words[0] not in DIGITS):
        return layout._replace(label=2)
    if words[0] in DIGITS or words[0] in WORDS:
        return layout._replace(label=0, enrol=1, test=2)
    if words[1] in ("m", "f") and words[2].endswith((":a", ":b")):  # SRE's index files
        return layout._replace(test=2)
    return layout._replace(side=2) if words[2] in SIDES and len(words) == 3 else None


def _layout(path: Path) -> Layout:
    """Decided by the first line that leaves no doubt, since ids may be 0 and 1 too."""
    for number, line in islice(read_lines(path), MAX_TITLE_LINES):
        if header := _header_layout(number, line):
            return header
    for number, line in read_lines(path):
        ways = [(_fields(line, delimiter), delimiter) for delimiter in ("", "\t", ",", ";")]
        if any(len(fields) == 3 and fields[0] in DIGITS and fields[2] in DIGITS for fields, _ in ways):
            continue
        if found := [layout for way in ways if (layout := _plain_layout(*way))]:
            return min(found, key=lambda layout: layout.width)
        for fields, delimiter in ways:
            if len(fields) == 2 and not fields[0].endswith((",", ";")):
                return Layout(delimiter.strip(), 2)
        raise TableError(path, number, f"expected {FORMS}, but found {line[:100]!r}")
    raise VoxstageError(f"{path} has no trials, or none that shows which column is the label")


def check_size(path: Path) -> None:
    """Refuse a list past the limit by counting its lines, which takes a small part of the time of reading them."""
    file_size = path.stat().st_size
    if file_size < 4 * MAX_TRIALS:
        return
    lines = -_layout(path).header_line
    block = bytearray(2**20)
    with path.open("rb", buffering=0) as stream:
        while size := stream.readinto(block):
            # The last byte aside, each line end starts another line.
            is_last = stream.tell() == file_size
            lines += int(np.count_nonzero(np.frombuffer(block, np.uint8, size - is_last) == ord("\n")))
            if lines >= MAX_TRIALS:
                raise _too_many(path)


def _too_many(path: Path) -> VoxstageError:
    return VoxstageError(f"{path} has more than the limit of {MAX_TRIALS} trials; score it in parts")


def _trial_lines(path: Path, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    # Under a header, the fields after those that are needed may be empty.
    needed = 1 + max(layout.enrol, layout.test, layout.label or 0, layout.side or 0)
    width = layout.width
    least = needed if layout.header_line else width
    is_plain = not layout.delimiter
    for number, line in dropwhile(lambda pair: pair[0] <= layout.header_line, read_lines(path)):
        fields = line.split() if is_plain and line.isascii() else []  # the usual case, without a call
        if len(fields) != width:
            fields = _fields(line, layout.delimiter, width)
        if not fields:
            continue
        if not least <= len(fields) <= width:
            raise TableError(path, number, f"expected {width} fields, as before, but found {line[:100]!r}")
        yield number, fields


def read_trials(path: Path) -> Trials:
    check_size(path)
    layout = _layout(path)
    enrol: dict[str, int] = {}
    test: dict[str, int] = {}
    pairs = array("i")
    labels = array("b")
    for number, fields in _trial_lines(path, layout):
        if layout.label is not None:
            if (label := LABELS.get(fields[layout.label].lower())) is None:
                raise TableError(
                    path, number, f"expected target, nontarget, 1 or 0, but found {fields[layout.label]!r}"
                )
            labels.append(label)
        name = fields[layout.test]
        if layout.side is not None:
            if fields[layout.side].lower() not in SIDES:
                raise TableError(path, number, f"expected the side a or b, but found {fields[layout.side]!r}")
            name += f":{fields[layout.side].lower()}"
        pairs.append(enrol.setdefault(fields[layout.enrol], len(enrol)))
        pairs.append(test.setdefault(name, len(test)))
        if len(pairs) > 2 * MAX_TRIALS:
            raise _too_many(path)
    if not pairs:
        raise VoxstageError(f"{path} has a header but no trials")
    has_one_side = layout.side is not None and all(name.endswith(":a") for name in test)
    return Trials(
        enrol=list(map(as_id, enrol)),
        test=[as_id(name.removesuffix(":a") if has_one_side else name) for name in test],
        pairs=np.array(pairs).reshape(-1, 2),
        is_target=None if layout.label is None else np.array(labels, bool),
        test_side="a" if has_one_side else "",
    )


def write_trials(path: Path, trials: Trials) -> None:
    """In Kaldi's form."""
    lines = (f"{trials.enrol[left]} {trials.test[right]}" for left, right in trials.pairs.tolist())
    if trials.is_target is not None:
        labels = ("target" if same else "nontarget" for same in trials.is_target)
        lines = (f"{line} {label}" for line, label in zip(lines, labels, strict=True))
    write_lines(path, lines)
