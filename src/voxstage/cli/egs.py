"""`voxstage link-egs`."""

from pathlib import Path
from typing import Annotated

from voxstage.egs_folder import ASIDE, COPY, EgsFolder
from voxstage.errors import counted


def link_egs(
    directory: Annotated[Path, "one of Kaldi's recipes, such as egs/voxceleb/v2"] = Path("."),
    *,
    replace_own: Annotated[
        bool, f"also rename the folder's own scripts to NAME{ASIDE}, where one of ours fits"
    ] = False,
    undo: Annotated[bool, "put everything back"] = False,
) -> None:
    """Make one of Kaldi's recipe folders use these scripts. Its run.sh, path.sh, cmd.sh and conf/ stay as they are."""
    folder = EgsFolder(directory)
    if undo:
        folder.unlink()
        print(f"{directory} has its own scripts again. {directory / COPY} is no longer used, and can go.")
        return
    changes = folder.link(replace_own=replace_own)
    print(f"{counted(len(changes.linked), 'script')} linked into {directory}; all others stay as they were.")
    for name in changes.set_aside:
        print(f"  {name} is kept as {name}{ASIDE}")
    if changes.kept:
        print("These are the folder's own, and stay in use unless you pass --replace-own true:")
        print("\n".join(f"  {name}" for name in changes.kept))
