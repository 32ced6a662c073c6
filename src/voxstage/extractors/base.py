"""What every model family declares, and what callers may ask of its models."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from voxstage.arrays import Array
from voxstage.corpus.training_record import TrainingRecord
from voxstage.errors import Unusable, VoxstageError, counted, require
from voxstage.features.frontend import FrontEnd
from voxstage.keys import canonical, content_digest, digest
from voxstage.long_arrays import Series, count_true, selected
from voxstage.runtime.devices import Device, check_device
from voxstage.speech.detection import NO_SPEECH, Detection

if TYPE_CHECKING:
    from voxstage.extractors.tdnn.networks import Architecture

Precision = Literal["float32", "int8"]
PrecisionOption = Annotated[Precision, "int8 is for ECAPA and Kaldi's x-vectors on a CPU, and is checked on your audio"]
Vad = Literal["auto", "true", "false"]
VadOption = Annotated[
    Vad, "auto drops long pauses and skips audio without speech; true is the energy VAD alone; false keeps every frame"
]
Cmvn = Literal["auto", "sliding", "utterance", "none", "true", "false"]
# These say how a model is run. All other options change what it is, and so are kept with it. A file never sets these.
RUNNING_OPTIONS = ("device", "precision", "trust")


@dataclass(frozen=True)
class CommonOptions:
    """Those of every family. One that has more declares them in a subclass."""

    device: Device = "auto"
    precision: PrecisionOption = "float32"
    vad: VadOption = "auto"
    cmvn: Annotated[Cmvn, "mean normalisation of the features; auto does as the model was trained"] = "auto"
    trust: Annotated[bool, "let a model's files, such as SpeechBrain's hyperparameters, run code that they name"] = (
        False
    )

    def __post_init__(self) -> None:
        check_device(self.device)
        for name, kind in {"precision": Precision, "vad": Vad, "cmvn": Cmvn}.items():
            value = getattr(self, name)
            require(value in get_args(kind), f"--{name} takes {' or '.join(get_args(kind))}, but got {value!r}")

    def changed(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(type(self), name)}

    def identity(self) -> dict[str, Any]:
        """The options that are kept with a model, valid from any folder."""
        kept = {name: value for name, value in vars(self).items() if name not in RUNNING_OPTIONS}
        return kept | {name: os.path.abspath(path) for name, path in self.files().items()}

    def files(self) -> dict[str, str]:
        """The options that name a file."""
        return {}


class Extractor(ABC):
    """Opening one is cheap and imports no torch, so that planning can ask about it. `embed` loads the weights."""

    kind: str  # the family, for messages
    min_frames = 1
    has_int8 = False
    is_neural = False  # its jobs go through --cuda-cmd
    held_out: Sequence[str] = ()  # the speakers that its training kept aside
    remark = ""  # on the vector that `embed` gave last, for the user

    def __init__(self, path: Path, files: list[Path], front_end: FrontEnd, options: CommonOptions) -> None:
        self.path = path
        self.name = str(path)  # for results.json and the report
        self.files = files  # the weights
        self.described_by = [
            path,
            *map(Path, options.files().values()),
        ]  # files of settings, and folders that hold such files
        self.options = options
        self.arguments: dict[str, Any] = {}  # what else its family needs to open it again
        self.front_end = front_end.overridden(options.vad, options.cmvn)
        if options.precision == "int8" and not self.has_int8:
            raise VoxstageError(f"--precision int8 is for ECAPA and Kaldi's x-vectors, and this one is {self.kind}")

    @property
    @abstractmethod
    def dim(self) -> int: ...

    @abstractmethod
    def embed(self, utterances: Iterable[Series], device: str) -> Iterator[Array]:
        """A (dim,) vector for each (frames, features) array from `prepare`, in order, each as if it came alone."""

    @property
    def feature_dim(self) -> int:
        """The width of the stored features that it takes."""
        return self.front_end.need_analysis().dim

    @property
    def settings(self) -> tuple[object, ...]:
        """What else decides the vectors, beside the files and the front end."""
        return ()

    @cached_property
    def fingerprint(self) -> str:
        """The same wherever the model is stored. Vectors may be compared only if theirs is the same."""
        return digest([content_digest(path) for path in self.files], canonical(self.front_end), self.settings)

    @property
    def has_own_vad(self) -> bool:
        return self.front_end.voiced_only

    @property
    def detection(self) -> Detection:
        """No part of the fingerprint: vectors with and without it may be compared."""
        return Detection.of(self.options.vad, has_own_vad=self.has_own_vad)

    def prepare(self, features: Series, voiced: Series, detection: Detection = Detection.OFF) -> Series:
        """From stored features to the model's input. `detection` is what `voiced` was made with. Raises `Unusable`."""
        if len(features) < self.min_frames:
            raise Unusable(f"too short: {counted(len(features), 'frame')}, and the model needs {self.min_frames}")
        if features.shape[1] != self.feature_dim:
            raise VoxstageError(
                f"the features have {features.shape[1]} columns, but the model takes {self.feature_dim}"
            )
        count = count_true(voiced)
        if detection is not Detection.OFF and not count:
            raise Unusable(NO_SPEECH)
        if detection is Detection.TRIM and count < len(voiced):
            features = selected(features, voiced)
            voiced = selected(voiced, voiced)
        frames = self.front_end.finish(features, voiced)
        if len(frames) < self.min_frames:
            raise Unusable(f"too short: {counted(len(frames), 'voiced frame')}, and the model needs {self.min_frames}")
        return frames

    @property
    def same_speaker_floor(self) -> float:
        """A cosine that two clips of one person hardly ever fall below; -1 where only a calibration can tell."""
        return -1.0

    def training_record(self) -> TrainingRecord:
        return TrainingRecord.read(self.path)

    def as_onnx(self) -> bytes:
        """A float32 ONNX file that carries the front end."""
        raise VoxstageError(f"only ECAPA and x-vector networks can be exported, and this is {self.kind}")

    def trainable_network(self) -> "Architecture | None":
        """Its architecture, if training can go on from its `weights`."""
        return None

    def weights(self) -> dict[str, Array]:
        raise VoxstageError(f"{self.kind} cannot be trained further")


@dataclass(frozen=True)
class Family:
    name: str  # also the `kind` in the model card of one that is made here
    open: Callable[..., Extractor]  # from a path and options
    options: type[CommonOptions] = CommonOptions
    recognises: Callable[[Path], bool] = lambda path: False  # a file, or a folder without a model card
    marks: str = ""  # the file that it looks for in a folder, for messages
