"""The `voxstage` command."""

import pkgutil
import sys
from pathlib import Path
from typing import Annotated

from voxstage.cli.guard import run_guarded
from voxstage.cli.signature import call
from voxstage.errors import VoxstageError
from voxstage.recipe_files import copy_recipe

# Each is imported only when it is called.
COMMANDS = {
    "init": ("cli.main:init", "write the recipe into a folder"),
    "link-egs": ("cli.egs:link_egs", "make one of Kaldi's recipe folders use these scripts"),
    "models": ("cli.models:models", "list the pretrained models that have a name"),
    "embed": ("cli.files:embed", "write one .npy file for each utterance"),
    "export": ("cli.models:export", "write an ECAPA or x-vector model as ONNX"),
    "augment": ("cli.augment:augment", "write a recording at another speed, in a room or with noise"),
    "enroll": ("cli.voices:enroll", "add clips of a person to a store"),
    "speakers": ("cli.voices:speakers", "list the people in a store"),
    "forget": ("cli.voices:forget", "erase a person from a store"),
    "calibrate": ("cli.voices:calibrate", "set a store's threshold from labelled data"),
    "verify": ("cli.voices:verify", "say whether a clip is of the person claimed"),
    "identify": ("cli.voices:identify", "say whose voice each clip is"),
    "diarize": ("cli.files:diarize", "say who spoke when"),
    "search": ("cli.archives:search", "find the utterances of an experiment that are nearest to a clip"),
    "language": ("cli.archives:language", "say which language each clip is in"),
    "evaluate": ("cli.evaluation:evaluate", "measure a score file against a key"),
    "compare": ("cli.evaluation:compare", "put systems in one table, with paired tests"),
    "train-fusion": ("cli.evaluation:train_fusion", "learn to add up several systems' scores"),
    "fuse": ("cli.evaluation:fuse", "apply such a fusion"),
    "status": ("cli.experiments:status", "show where an experiment stands"),
    "clean": ("cli.experiments:clean", "free the disk space that no experiment uses"),
    "pack": ("cli.experiments:pack", "make a copy of an experiment that works elsewhere"),
}


def init(directory: Annotated[Path, "the folder to write run.sh and the rest into"]) -> None:
    """Write the recipe into a folder. It will use the Python that runs this command."""
    copy_recipe(directory)
    print(f"The recipe is in {directory}. Go there and try ./run.sh")


def dispatch(words: list[str]) -> int | None:
    usage = "\n".join(
        ["usage: voxstage COMMAND [--help] ...", *(f"  {name:<12} {text}" for name, (_, text) in COMMANDS.items())]
    )
    if words[:1] in (["--help"], ["-h"]):
        return print(usage)
    if words[:1] == ["--version"]:
        from importlib.metadata import version

        return print(version("voxstage"))
    if not words or words[0] not in COMMANDS:
        raise VoxstageError(f"{f'there is no command {words[0]!r}' if words else 'name a command'}\n{usage}")
    status: int | None = call(
        pkgutil.resolve_name(f"voxstage.{COMMANDS[words[0]][0]}"), f"voxstage {words[0]}", words[1:]
    )
    return status


def main() -> None:
    run_guarded("voxstage", lambda: dispatch(sys.argv[1:]))
