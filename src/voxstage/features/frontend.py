"""The front end: everything between the samples and a model's input. It travels with the model."""

import dataclasses
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import Unusable, VoxstageError
from voxstage.features.spectra import Fbank, Mfcc
from voxstage.features.speechbrain import SpeechBrainFbank
from voxstage.features.temporal import Deltas, ShiftedDeltas, SlidingCmvn
from voxstage.features.vad import RECIPE_VAD, EnergyVad
from voxstage.features.waveform import Waveform
from voxstage.kaldi.options import read_options, write_options
from voxstage.long_arrays import Series, column_means, count_true, mapped, selected, without_column_means

PARTS = {
    part.__name__: part
    for part in (Fbank, Mfcc, EnergyVad, SlidingCmvn, Deltas, ShiftedDeltas, SpeechBrainFbank, Waveform)
}
CONF_FILES = {"mfcc.conf": Mfcc, "fbank.conf": Fbank}
FeatType = Annotated[Literal["auto", "delta", "sdc"], "the model's kind of features; auto is whichever fits it"]


class Analysis(Protocol):
    """Samples to frames."""

    @property
    def rate(self) -> int: ...

    @property
    def shift(self) -> int: ...

    @property
    def dim(self) -> int: ...

    def compute(self, samples: Series, seed: int = 0) -> tuple[Series, Array]:
        """(frames, dim) features, and each frame's log energy at the 16-bit scale."""


@dataclass(frozen=True)
class FrontEnd:
    """`analyse` gives what stage 1 stores. `finish` does the rest, in the order of the fields."""

    analysis: Analysis | None  # None: the model came without its feature options, and can only read feats.scp
    vad: EnergyVad = RECIPE_VAD
    deltas: Deltas | None = None
    sliding: SlidingCmvn | None = None
    utterance_mean: bool = False
    sdc: ShiftedDeltas | None = None
    voiced_only: bool = False
    level_mean: bool = False  # subtract one mean over all bands, which takes the level away and leaves the spectrum

    @property
    def factor(self) -> int:
        """How many times `finish` widens the features."""
        return (self.deltas.factor if self.deltas else 1) * (self.sdc.factor if self.sdc else 1)

    @property
    def format_version(self) -> int:
        """The oldest version of the model folder and the ONNX export that can describe it."""
        return 2 if self.level_mean else 1

    @property
    def is_log_mel(self) -> bool:
        """Whether an equaliser adds a constant to each feature."""
        analysis = self.analysis
        return type(analysis) is Fbank and analysis.use_log_fbank and not analysis.use_energy

    def need_analysis(self) -> Analysis:
        if self.analysis is None:
            raise VoxstageError(
                "this model does not say which features it was trained on, so it cannot take audio. Copy the mfcc.conf "
                "and vad.conf that it was trained with into its folder, or give data that has feats.scp and vad.scp."
            )
        return self.analysis

    def analyse(self, samples: Series, utt: str = "") -> tuple[Series, Series]:
        """The raw features and the voicing decisions. Dither, if there is any, is seeded by the utterance id."""
        features, energy = self.need_analysis().compute(samples, zlib.crc32(utt.encode()))
        voiced = self.vad.decide(energy)
        return features, self.analysis.spread(voiced, len(features)) if isinstance(self.analysis, Waveform) else voiced

    def seconds(self, frames: int) -> float:
        return frames * self.analysis.shift / self.analysis.rate if self.analysis else frames / 100

    def finish(self, features: Series, voiced: Series) -> Series:
        if not len(features):
            raise Unusable("too short: not one whole frame")
        if not count_true(voiced):
            raise Unusable("silent: no voiced frames")
        if self.deltas:
            features = self.deltas.apply(features)
        if self.sliding:
            features = self.sliding.apply(features)
        if self.sdc:
            features = self.sdc.apply(features)
        if self.voiced_only:
            features = selected(features, voiced)
        if self.utterance_mean:
            features = without_column_means(features)
        if self.level_mean:
            level = np.float32(column_means(features).mean())
            features = mapped(features, lambda block: block - level)
        return features

    def overridden(self, vad: str, cmvn: str) -> Self:
        """With the user's `--vad` and `--cmvn`; "auto" keeps the model's own choice."""
        changes: dict[str, Any] = {} if vad == "auto" else {"voiced_only": vad == "true"}
        if cmvn != "auto":
            changes["sliding"] = (self.sliding or SlidingCmvn()) if cmvn in ("sliding", "true") else None
            changes["utterance_mean"] = cmvn == "utterance"
            changes["level_mean"] = False
        if isinstance(self.analysis, Waveform) and (changes.get("sliding") or changes.get("utterance_mean")):
            raise VoxstageError("--cmvn does not apply to a model that takes the samples themselves")
        return dataclasses.replace(self, **changes)

    @property
    def takes_samples(self) -> bool:
        """Whether the model takes the samples themselves, which are not worth storing again."""
        return isinstance(self.analysis, Waveform)

    @property
    def raw(self) -> "FrontEnd":
        """The part that `analyse` uses."""
        return FrontEnd(self.analysis, self.vad)

    def to_json(self) -> dict[str, Any]:
        return {
            name: {"kind": type(part).__name__, **vars(part)} if dataclasses.is_dataclass(part) else part
            for name, part in vars(self).items()
            if name != "level_mean" or part
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        def build(kind: str, **values: Any) -> Any:
            return PARTS[kind](**values)

        try:
            return cls(**{name: build(**part) if isinstance(part, dict) else part for name, part in content.items()})
        except (KeyError, TypeError, AttributeError) as error:
            raise VoxstageError(f"the description of the front end is damaged ({error!r})") from None


def kaldi_front_end(raw: FrontEnd, feat_type: str, deltas: Deltas | None = None) -> FrontEnd:
    """The chain of Kaldi's speaker ("delta") or language ("sdc") recipe, on the raw features of `raw`."""
    chain = FrontEnd(raw.analysis, raw.vad, sliding=raw.sliding or SlidingCmvn(), voiced_only=True)
    if feat_type == "sdc":
        return dataclasses.replace(chain, sdc=ShiftedDeltas())
    return dataclasses.replace(chain, deltas=deltas or Deltas(delta_window=3))


def find_conf(directory: Path) -> FrontEnd:
    """The raw front end that option files in `directory` or its conf/ describe."""

    def find(name: str) -> Path | None:
        return next(filter(Path.is_file, (directory / name, directory / "conf" / name)), None)

    found = [read_options(path, kind()) for name, kind in CONF_FILES.items() if (path := find(name))]
    vad = find("vad.conf")
    return FrontEnd(found[0] if found else None, read_options(vad, EnergyVad()) if vad else RECIPE_VAD)


def record_conf(directory: Path, front_end: FrontEnd) -> None:
    """Leave the options where `find_conf` looks, so that a model trained on these features learns of them."""
    for name, kind in CONF_FILES.items():
        if type(front_end.analysis) is kind:
            write_options(directory / "conf" / name, front_end.analysis)
        else:
            (directory / "conf" / name).unlink(missing_ok=True)
    write_options(directory / "conf" / "vad.conf", front_end.vad)
