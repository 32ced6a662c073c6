"""The cache of a work folder: results under the keys of what they were made from, shared by all its experiments.

Nothing in it is ever changed or deleted, except by `voxstage clean`. So writers need no lock against each other.
"""

import fcntl
import os
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from voxstage.backups import files_under
from voxstage.files import atomic
from voxstage.jobs.lock import acquire, flock
from voxstage.keys import digest

SHARED, PRIVATE = "cache", "archives"  # its name in a work folder, and in a step's own folder
MARK = "README.voxstage"
ABOUT = "Features, vectors and models that experiments share. Their scp files point here: use `voxstage clean`.\n"


def owner_of(directory: Path, step: str) -> str:
    """What marks the archives that a step wrote. It outlasts a move of the project."""
    return digest(os.path.abspath(directory).split(os.sep)[-2:], step)[:8]


@dataclass(frozen=True)
class Cache:
    root: Path
    user: Path  # the folder of the step that is at work
    step: str = ""

    @classmethod
    def find(cls, directory: Path, step: str = "", root: Path | None = None) -> Self:
        """That of the work folder whose data/ or exp/ holds `directory`. Elsewhere it has one of its own."""
        directory = Path(os.path.abspath(directory))
        if root:
            return cls(Path(os.path.abspath(root)), directory, step)
        for work in (folder.parent for folder in directory.parents if folder.name in ("data", "exp")):
            if (work / SHARED / MARK).exists() or str(work) == os.environ.get("VOXSTAGE_RECIPE"):
                return cls(work / SHARED, directory, step)
        return cls(directory / PRIVATE, directory, step)

    @property
    def owner(self) -> str:
        return owner_of(self.user, self.step)

    @property
    def is_shared(self) -> bool:
        return self.root != self.user / PRIVATE

    def new_run(self) -> str:
        """The start of the names of a run's archives."""
        return f"{time.time_ns():016x}-{self.owner}"

    def create(self) -> None:
        (self.root / "users").mkdir(parents=True, exist_ok=True)
        (self.root / ".lock").touch()
        if not (self.root / MARK).exists():
            (self.root / MARK).write_text(ABOUT)

    def register(self) -> None:
        """Tell `voxstage clean` of a folder that points into the cache, wherever it lies."""
        # One in the same work folder is named from there, so that a copy of the project never speaks of the original.
        work = self.root.parent
        name = self.user.relative_to(work) if self.user.is_relative_to(work) else self.user
        note = self.root / "users" / digest(str(name))
        if not note.exists() or not note.stat().st_size:
            self.create()
            note.write_bytes(os.fsencode(name))

    def users(self) -> list[Path]:
        return [
            self.root.parent / os.fsdecode(name) for note in self.root.glob("users/*") if (name := note.read_bytes())
        ]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep `voxstage clean` out, or wait for it to end."""
        if not (self.root / ".lock").exists():
            yield
            return
        with (self.root / ".lock").open() as stream:
            flock(stream.fileno(), fcntl.LOCK_SH, self.root)
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep all steps out."""
        with (self.root / ".lock").open("a") as stream:
            acquire(stream.fileno(), self.user)
            yield

    def keep_model(self, key: str, folder: Path) -> None:
        self.register()
        with (
            atomic(self.root / "models" / f"{key}.zip", writer=self.owner) as stream,
            zipfile.ZipFile(stream, "w") as packed,
        ):
            for name in files_under(folder):
                packed.write(folder / name, name)

    def restore_model(self, key: str, folder: Path) -> bool:
        """Whether there was a whole copy."""
        try:
            with zipfile.ZipFile(self.root / "models" / f"{key}.zip") as packed:
                packed.extractall(folder)
                return bool(packed.namelist())
        except (FileNotFoundError, zipfile.BadZipFile):
            return False
