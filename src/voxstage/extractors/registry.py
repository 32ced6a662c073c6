"""From what the user calls a model to an extractor of the family that recognises its files."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from voxstage.errors import VoxstageError, flag, require
from voxstage.extractors import ge2e, ivector, mfcc_stats, nnet3, onnx_model, speechbrain, tdnn, transformer
from voxstage.extractors.base import RUNNING_OPTIONS, Extractor, Family
from voxstage.extractors.folder import CARD, LINK, read_card, write_card
from voxstage.extractors.hub import cache_folder, locate
from voxstage.features.frontend import FrontEnd
from voxstage.features.spectra import Mfcc
from voxstage.kaldi.options import read_options
from voxstage.keys import digest
from voxstage.recipe_files import recipe_folder
from voxstage.stamps import shared_stamp

ModelName = Annotated[str, "a name from `voxstage models`, a hub id, a model folder or file, or mfcc-stats"]
# In order of precedence, for a folder that several of them recognise.
FAMILIES = [module.FAMILY for module in (ivector, speechbrain, nnet3, onnx_model, transformer, ge2e, tdnn, mfcc_stats)]
NETWORKS = ("train-xvector", "train-ecapa")
TRAINED = ("ivector", *NETWORKS)


@dataclass(frozen=True)
class ModelOptions(speechbrain.SpeechBrainOptions, transformer.TransformerOptions, onnx_model.OnnxOptions):
    """The options of all families, as the command line offers them."""


def find_model(name: str | os.PathLike[str], options: ModelOptions) -> Extractor:
    """Fetches it if need be. The word mfcc-stats stands for that model on the MFCC options that are shipped."""
    if name in TRAINED and not os.path.exists(name):
        raise VoxstageError(f"{name} must be trained first, with ./run.sh; then give exp/<tag>/extractor")
    if name != "mfcc-stats":
        model = open_model(locate(name), options)
        if model.name == str(model.path) and not os.path.exists(name):
            model.name = os.fspath(name)  # and not its place in the hub's cache
        return model
    analysis = read_options(recipe_folder() / "conf" / "mfcc.conf", Mfcc())
    folder = cache_folder() / "mfcc-stats" / digest(analysis)
    mfcc_stats.write_mfcc_stats(folder, FrontEnd(analysis, voiced_only=True), analysis.dim)
    return open_model(folder, options)


def open_model(path: Path, options: ModelOptions, *, only: Family | None = None, **arguments: Any) -> Extractor:
    """`arguments` are for the family's own `open`, so they go with `only` that family."""
    require(path.exists(), f"the model {path} does not exist")
    kind = read_card(path)[0]["kind"] if (path / CARD).is_file() else None
    if kind == LINK:
        return _follow_link(path, options, only, arguments)
    family = _family_named(kind, path) if kind else only or _family_recognising(path)
    if only and family is not only:
        raise VoxstageError(f"{path} is a model of the kind {family.name}, and this step takes only {only.name}")
    model = family.open(path, options, **arguments)
    own = {field.name for field in dataclasses.fields(family.options)}
    for name in options.changed().keys() - own:
        raise VoxstageError(f"{flag(name)} does not apply to this model ({model.kind})")
    return model


def _family_named(kind: str, folder: Path) -> Family:
    for family in FAMILIES:
        if family.name == kind:
            return family
    raise VoxstageError(f"{folder / CARD}: this voxstage does not know the kind of model {kind!r}")


def _family_recognising(path: Path) -> Family:
    for family in FAMILIES:
        if family.recognises(path):
            return family
    require(path.is_dir(), f"{path} is not a model: name a folder, an .onnx file or a hyperparameter file")
    marks = [CARD, *(family.marks for family in FAMILIES if family.marks)]
    raise VoxstageError(f"{path} holds no model: expected one of {', '.join(marks)}")


def write_link(
    folder: Path, model: Extractor, path: Path, *, hub_id: str = "", changes: Mapping[str, str] | None = None
) -> None:
    """A model card that stands for the model at `path`, with the options that `model` was opened with.

    Relative paths, also among the `changes` to those options, start from the card's folder. `hub_id` fetches it again.
    """
    options = {key: value for key, value in model.options.identity().items() if key in model.options.changed()}
    write_card(
        folder, LINK, model.front_end, path=path, options=options | dict(changes or {}), name=model.name, hub_id=hub_id
    )


def _follow_link(folder: Path, options: ModelOptions, only: Family | None, arguments: dict[str, Any]) -> Extractor:
    card = read_card(folder)[0]
    path = folder / card["path"]
    if not path.exists():
        require(
            bool(card.get("hub_id")),
            f"{folder} stands for the model {path}, which is not there. Name that model's new place instead; "
            "`voxstage pack` makes a copy of an experiment that has its model in it",
        )
        path = locate(card["hub_id"])
    known = vars(options).keys() - RUNNING_OPTIONS
    stored = {name: value for name, value in card["options"].items() if name in known}
    stored |= {name: str(folder / value) for name, value in stored.items() if os.path.isfile(f"{folder}/{value}")}
    model = open_model(path, ModelOptions(**(stored | options.changed())), only=only, **arguments)
    model.name = card.get("name", model.name)
    model.described_by.append(folder)
    return model


@dataclass(frozen=True)
class ModelReference:
    """What a job needs to open the very model that its step planned with."""

    path: Path
    options: ModelOptions
    arguments: dict[str, Any]
    stamp: int  # of the files; a node's own copy has another, and is known by its content
    fingerprint: str

    @classmethod
    def of(cls, model: Extractor) -> Self:
        options = ModelOptions(**vars(model.options))
        stamp = shared_stamp(map(os.stat, model.files))
        return cls(model.path.absolute(), options, model.arguments, stamp, model.fingerprint)

    def open(self) -> Extractor:
        model = open_model(self.path, self.options, **self.arguments)
        unchanged = shared_stamp(map(os.stat, model.files)) == self.stamp or model.fingerprint == self.fingerprint
        require(unchanged, f"the model in {self.path} changed while the run was under way, or differs on this node")
        return model
