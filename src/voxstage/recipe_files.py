"""The recipe's shell files and conf/: inside an installed package, or at the top of a checkout."""

import os
import shutil
import sys
from pathlib import Path

from voxstage.errors import VoxstageError, some

PARTS = ("run.sh", "path.sh", "cmd.sh", "conf", "local", "steps", "sid", "lid", "utils", "data/README.md")


def recipe_folder() -> Path:
    package = Path(__file__).resolve().parent
    return package / "recipe" if (package / "recipe").is_dir() else package.parents[1]


def conf_file(path: Path) -> Path:
    """A name such as conf/mfcc.conf, in the current folder or else in the recipe that is in use."""
    if path.exists() or path.parent != Path("conf"):
        return path
    choices = [Path(os.environ.get("VOXSTAGE_RECIPE", "")) / path, recipe_folder() / path]
    return next(filter(Path.exists, choices), path)


def copy_recipe(target: Path) -> list[Path]:
    """Refuses to overwrite a file that the user has changed. Returns the files' names."""
    source = recipe_folder()
    files = [
        path.relative_to(source)
        for part in PARTS
        for path in [source / part, *(source / part).rglob("*")]
        if path.is_file() and "__pycache__" not in path.parts
    ]
    if edited := [
        str(name)
        for name in files
        if (target / name).exists() and (target / name).read_bytes() != (source / name).read_bytes()
    ]:
        raise VoxstageError(
            f"{target} already has other versions of {some(edited)}; move them away, or use a new folder. "
            "For one of Kaldi's recipes, use `voxstage link-egs`"
        )
    for name in files:
        if not (target / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)
        if (target / name).read_bytes().startswith(b"#!"):
            (target / name).chmod(0o755)
    (target / ".python").write_text(sys.executable + "\n")
    return files
