"""A stage of run.sh is the list of the steps that it called. utils/stages.sh opens and closes it."""

import os
from dataclasses import dataclass
from pathlib import Path

from voxstage.jobs.records import Record
from voxstage.jobs.shortcut import STEPS, add_to_stage, listed_records


@dataclass(frozen=True)
class Stage:
    folder: Path  # <experiment>/stages/<number>

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def work(self) -> Path:
        return next((folder.parent for folder in self.folder.parents if folder.name == "exp"), self.folder)

    @property
    def has_ended(self) -> bool:
        return (self.folder / "ended").exists()

    def add(self, record: Path) -> None:
        add_to_stage(str(self.folder), str(record))

    def records(self) -> dict[Path, Record | None]:
        """By their paths, in the order of the calls."""
        paths = map(Path, listed_records(str(self.folder), str(self.folder / STEPS)))
        return {path: Record.read(path) for path in paths}


def current_stage() -> Stage | None:
    folder = os.environ.get("VOXSTAGE_STAGE")
    return Stage(Path(folder)) if folder else None
