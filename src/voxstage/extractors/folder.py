"""`model.json`: what makes a folder one of our own models."""

import dataclasses
from pathlib import Path
from typing import Any

from voxstage.errors import VoxstageError
from voxstage.features.frontend import FrontEnd, find_conf
from voxstage.files import read_versioned, write_json

CARD = "model.json"
VERSION = 2
LINK, FRONT_END = "link", "front-end"  # the kinds of card that are no family of their own


def write_card(folder: Path, kind: str, front_end: FrontEnd, **details: Any) -> None:
    card = {"version": front_end.format_version, "kind": kind, "front_end": front_end.to_json()}
    write_json(folder / CARD, card | details)


def read_card(folder: Path) -> tuple[dict[str, Any], FrontEnd]:
    card = read_versioned(folder / CARD, VERSION)
    description = card["front_end"]
    try:
        front_end = FrontEnd.from_json(description)
    except VoxstageError as error:
        raise VoxstageError(f"{folder / CARD}: {error}") from None
    # A model that was trained on someone else's features learns their options from files that the user adds.
    if front_end.analysis is None and (added := find_conf(folder)).analysis:
        front_end = dataclasses.replace(front_end, analysis=added.analysis, vad=added.vad)
    return card, front_end
