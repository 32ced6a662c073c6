"""Our scripts in one of Kaldi's recipe folders, as links to a copy of the recipe that is kept there.

Nothing is written through the folder's own links, which lead to scripts that all of Kaldi's recipes share.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from voxstage.errors import require
from voxstage.recipe_files import copy_recipe

COPY = ".voxstage"
ASIDE = ".kaldi"  # the suffix of what has made room
FOLDERS = ("steps", "utils", "sid", "lid")
LOCAL = Path("local/split_long_utts.sh")  # no reason to open up a linked local/ that lacks it
STAGES = Path("utils/stages.sh")  # only our run.sh uses it
# A site has set up its own launchers, and Kaldi's steps/train_diag_ubm.sh is for speech recognition.
NEVER_IN_PLACE_OF_KALDIS = {
    *(Path("utils", name) for name in ("run.pl", "queue.pl", "slurm.pl", "parse_options.sh")),
    Path("steps/train_diag_ubm.sh"),
}


@dataclass
class Changes:
    linked: list[Path] = field(default_factory=list)
    set_aside: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # files of the folder's own, which stay in use


def _aside(path: Path) -> Path:
    return path.with_name(path.name + ASIDE)


def _link(path: Path, target: Path) -> None:
    path.symlink_to(os.path.relpath(target, path.parent))


class EgsFolder:
    def __init__(self, root: Path) -> None:
        require((root / "path.sh").is_file(), f"{root} has no path.sh, so it is not one of Kaldi's recipes")
        is_ours = (root / STAGES).is_file() and not (root / COPY).exists() and not (root / "utils").is_symlink()
        require(not is_ours, f"{root} is a voxstage recipe already")
        self.root = root.resolve()

    def link(self, *, replace_own: bool) -> Changes:
        """`replace_own` sets files aside too, and not only links."""
        changes = Changes()
        names = [name for name in copy_recipe(self.root / COPY) if name.parts[0] in FOLDERS and name != STAGES]
        if (self.root / LOCAL).exists() or not (self.root / LOCAL.parent).is_symlink():
            names.append(LOCAL)
        for name in names:
            self._place(name, changes, replace_own=replace_own)
        return changes

    def _place(self, name: Path, changes: Changes, *, replace_own: bool) -> None:
        path = self.root / name
        ours = self.root / COPY / name
        if path.resolve() == ours or (path.exists() and name in NEVER_IN_PLACE_OF_KALDIS):
            return
        for folder in reversed(name.parents[:-1]):
            self._open_up(self.root / folder, changes)
        if path.exists() and not path.is_symlink() and not replace_own:
            changes.kept.append(name)
            return
        if os.path.lexists(path):
            self._make_room(path, changes)
        _link(path, ours)
        changes.linked.append(name)

    def _open_up(self, folder: Path, changes: Changes) -> None:
        """A link to a folder becomes a folder of links to all that is in that one."""
        if not folder.is_symlink():
            folder.mkdir(exist_ok=True)
            return
        original = self._make_room(folder, changes)
        folder.mkdir()
        for entry in original.iterdir() if original.is_dir() else []:
            _link(folder / entry.name, entry)

    def _make_room(self, path: Path, changes: Changes) -> Path:
        """Returns where the same thing is found afterwards."""
        if original := self._passed_on(path):
            path.unlink()
            return original
        require(not os.path.lexists(_aside(path)), f"{_aside(path)} is in the way; move it")
        changes.set_aside.append(path.relative_to(self.root))
        return path.rename(_aside(path))

    def _passed_on(self, path: Path) -> Path | None:
        """For a link that `_open_up` made, what it leads to."""
        if not path.is_symlink():
            return None
        target = Path(os.path.normpath(path.parent / path.readlink()))
        originals = (_aside(folder) / path.relative_to(folder) for folder in path.parents[:-1])
        return target if target in originals else None

    def unlink(self) -> None:
        """Take the links away, and put back what made room for them. The copy of the recipe stays."""
        require((self.root / COPY).is_dir(), f"{self.root} does not use voxstage's scripts")
        for name in (*FOLDERS, LOCAL.parent):
            self._restore(self.root / name)

    def _restore(self, path: Path) -> None:
        if path.is_symlink():
            if path.resolve().is_relative_to(self.root / COPY) or self._passed_on(path):
                path.unlink()
        elif path.is_dir():
            entries = list(path.iterdir())
            for entry in entries:
                self._restore(entry)
            if (entries or os.path.lexists(_aside(path))) and not any(path.iterdir()):
                path.rmdir()
        if os.path.lexists(_aside(path)):
            require(not os.path.lexists(path), f"{path} holds something of yours; move it, and run this again")
            _aside(path).rename(path)
