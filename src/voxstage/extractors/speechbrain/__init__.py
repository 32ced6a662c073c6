"""SpeechBrain's speaker and language models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from voxstage.extractors.base import CommonOptions, Extractor, Family

NORMALISERS = ("mean_var_norm", "mean_var_norm_input")  # what SpeechBrain's recipes call that of the features


@dataclass(frozen=True)
class SpeechBrainOptions(CommonOptions):
    overrides: Annotated[str, "for a SpeechBrain model: YAML that overrides its hyperparameters"] = ""


def _open(path: Path, options: SpeechBrainOptions) -> Extractor:
    from voxstage.extractors.speechbrain.model import open_speechbrain

    return open_speechbrain(path, options)


def _recognises(path: Path) -> bool:
    return (path / "hyperparams.yaml").exists() if path.is_dir() else path.suffix in (".yaml", ".yml")


FAMILY = Family("speechbrain", _open, SpeechBrainOptions, _recognises, marks="hyperparams.yaml")
