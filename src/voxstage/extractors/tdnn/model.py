"""An ECAPA or x-vector extractor on the tuned path."""

import zipfile
from pathlib import Path

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import VoxstageError
from voxstage.extractors.base import CommonOptions
from voxstage.extractors.checkpoints import read_weights
from voxstage.extractors.folder import read_card
from voxstage.extractors.tdnn.networks import Architecture, Ops, Value, embed
from voxstage.extractors.tdnn.tuned import TunedNetwork
from voxstage.features.frontend import FrontEnd

WEIGHTS = "weights.npz"


class Tdnn(TunedNetwork):
    def __init__(
        self, path: Path, weights: Path, architecture: Architecture, front_end: FrontEnd, options: CommonOptions
    ) -> None:
        self.architecture, self.min_frames = architecture, architecture.min_frames
        self.has_int8 = architecture.kind == "ecapa"
        self.kind = "an ECAPA network" if self.has_int8 else "an x-vector network"
        super().__init__(path, [weights], front_end, options)

    @property
    def dim(self) -> int:
        return int(self.architecture.setting("lin_neurons"))

    @property
    def settings(self) -> tuple[object, ...]:
        return (self.architecture.kind, list(self.architecture.setting("dilations")))

    def trainable_network(self) -> Architecture:
        return self.architecture

    def weights(self) -> dict[str, Array]:
        """Under the names that SpeechBrain's modules give them."""
        if self.files[0].suffix != ".npz":
            state = read_weights(self.files[0])
        else:
            try:
                state = dict(np.load(self.files[0]))
            except (ValueError, EOFError, zipfile.BadZipFile):
                raise VoxstageError(f"{self.files[0]} is damaged") from None
            state.pop("allow_pickle", None)  # a stray array, where 0.1.0 trained under numpy 2.1
        # Weight decay leaves dead channels with denormal numbers, which are very slow to compute with.
        return {name: np.asarray(values * (np.abs(values) > 1e-20), np.float32) for name, values in state.items()}

    def build(self, ops: Ops, frames: Value) -> Value:
        weights = _Tracked(self.weights())
        try:
            first = weights["blocks.0.conv.conv.weight" if self.has_int8 else "blocks.0.conv.weight"]
            if first.shape[1] != self.feature_dim:
                raise ValueError(f"they take {first.shape[1]} features, not {self.feature_dim}")
            vector = embed(ops, frames, self.architecture, weights)
            if unused := [name for name in weights if name not in weights.used and name.endswith("weight")]:
                raise ValueError(f"{unused[0]} is left over")
        except (KeyError, ValueError, IndexError, VoxstageError) as error:
            raise VoxstageError(
                f"the weights in {self.files[0]} do not fit the model's description ({error})"
            ) from None
        return vector


class _Tracked(dict[str, Array]):
    """Notes what is read: a layer that the description leaves out would otherwise be dropped in silence."""

    def __init__(self, weights: dict[str, Array]) -> None:
        super().__init__(weights)
        self.used: set[str] = set()

    def __getitem__(self, name: str) -> Array:
        self.used.add(name)
        return super().__getitem__(name)


class TrainedTdnn(Tdnn):
    """A folder that a training step wrote."""

    def __init__(self, path: Path, options: CommonOptions) -> None:
        card, front_end = read_card(path)
        if not (path / WEIGHTS).is_file():
            raise VoxstageError(f"{path / WEIGHTS} is missing: the training has not finished")
        super().__init__(path, path / WEIGHTS, Architecture(card["architecture"], card["network"]), front_end, options)
        self.name = f"train-{self.architecture.kind}"
        self.held_out = card.get("held_out", [])
        self._features: int = card["features"]

    @property
    def feature_dim(self) -> int:
        return self._features
