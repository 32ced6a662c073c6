"""What a user made or trained is never replaced in passing: a copy goes to `.backup` beside it first."""

import filecmp
import shutil
from collections.abc import Iterable
from pathlib import Path

from voxstage.console import say
from voxstage.files import copy_file

BACKUP = ".backup"


def backups_of(directory: Path) -> list[Path]:
    """The numbered backups, newest first."""
    numbered = [path for path in (directory / BACKUP).glob("*") if path.name.isdecimal()]
    return sorted(numbered, key=lambda path: int(path.name), reverse=True)


def back_up(directory: Path, names: Iterable[str], *, as_kaldi: bool = False) -> Path:
    """Copy those of the files and folders that exist to `.backup/N`, whole or not at all. Returns that folder.

    With `as_kaldi`, the first backup is `.backup` itself, where Kaldi's scripts keep a data directory's tables.
    """
    draft = directory / f"{BACKUP}.partial"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    for name in names:
        if (directory / name).is_dir():
            shutil.copytree(directory / name, draft / name, ignore=shutil.ignore_patterns(".*"))
        elif (directory / name).exists():
            shutil.copy2(directory / name, draft / name)
    target = directory / BACKUP
    if target.exists() or not as_kaldi:
        target.mkdir(exist_ok=True)
        earlier = backups_of(directory)
        target /= str(int(earlier[0].name) + 1 if earlier else 1)
    return draft.rename(target)


def files_under(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def install(new: Path, directory: Path, *, what: str, whole: Iterable[str], superseded: Iterable[str] = ()) -> None:
    """Put the files under `new` into `directory`, and take away the `superseded` ones that `new` lacks.

    If that changes a file, all the names in `whole` are backed up first, so that the backup works by itself.
    """
    # Cards come first and go last. A crash then leaves a folder that is refused as incomplete, never a mixture.
    names = sorted(files_under(new), key=lambda name: not name.endswith(".json"))
    present = [name for name in [*names, *superseded] if (directory / name).is_file()]
    replaced = [name for name in present if name not in names or not filecmp.cmp(new / name, directory / name, False)]
    if replaced:
        backup = back_up(directory, whole)
        say(f"  {what} that was in {directory} is now in {backup}")
    for name in sorted(replaced, key=lambda name: name.endswith(".json")):
        (directory / name).unlink(missing_ok=True)
    for name in names:
        if not (directory / name).exists():
            copy_file(new / name, directory / name)
