"""run.sh's options, checked before any work is done, and the experiment that they name. Their help is in run.sh."""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from voxstage.corpus.trials import check_size
from voxstage.errors import VoxstageError, flag, require
from voxstage.extractors.hub import NAMED
from voxstage.extractors.registry import NETWORKS, TRAINED, ModelOptions
from voxstage.features.spectra import Fbank, Mfcc
from voxstage.features.vad import EnergyVad
from voxstage.jobs.options import Jobs
from voxstage.kaldi.options import read_options
from voxstage.keys import content_digest, digest, key_of
from voxstage.pipeline.experiment import Option
from voxstage.pipeline.outcome import AudioOptions
from voxstage.scoring.costs import CostOptions
from voxstage.tasks import TASKS
from voxstage.tasks.base import BackendOptions, ScoreOptions, TrialOptions
from voxstage.training.neural.config import TrainConfig

MADE_HERE = (*TRAINED, "mfcc-stats")  # the extractors whose front end comes from conf/
# These words are never taken for paths. A folder of such a name is written ./name.
NAMES = {"auto", *MADE_HERE, *NAMED, *(kind for task in TASKS.values() for kind in task.backend_kinds)}
CHOICES = {
    "task": tuple(TASKS),
    "score_norm": ("auto", "none", "s-norm", "as-norm"),
    "augment": ("auto", "true", "false"),
}
CORPORA = ("extractor", "data", "train", "enroll", "task", "init")


def changes(stage: int, neutral: Any = "", *, path: bool = False) -> Any:
    """An option that changes the results from this stage on. At its neutral value it is not part of the tag."""
    return dataclasses.field(default=neutral, metadata={"stage": stage, "path": path})


@dataclass(frozen=True)
class RunOptions:
    data: str = changes(0, path=True)
    train: str = changes(0, path=True)
    enroll: str = changes(0, path=True)
    extractor: str = changes(0)
    init: str = changes(0)
    task: str = changes(0)
    use_feats: bool = changes(0, False)
    front_end: str = changes(0)
    overrides: str = changes(0)
    channel: str = changes(1)
    feature_conf: str = changes(1, path=True)  # --mfcc-config, or its default
    vad_conf: str = changes(1, path=True)  # --vad-config, or its default
    vad: str = changes(2, "auto")
    cmvn: str = changes(2, "auto")
    augment: str = changes(2, "auto")
    layer: int = changes(2, -1)
    num_gauss: int = changes(2, 0)
    ivector_dim: int = changes(2, 0)
    train_config: str = changes(2, path=True)
    noise: str = changes(2, path=True)
    rirs: str = changes(2, path=True)
    precision: str = changes(3, "float32")
    backend: str = changes(5, "auto")
    score_norm: str = changes(5, "auto")
    adapt: bool = changes(5, False)
    trials: str = changes(6)  # a line for each list
    p_target: str = changes(6)  # a line for each prior
    threshold: str = changes(6)
    mfcc_config: str = ""
    vad_config: str = ""
    demo: bool = False
    work: str = ""
    tag: str = ""
    stage: int = 0
    stop_stage: int = 0
    nj: int = 0
    cmd: str = ""
    cuda_cmd: str = ""
    device: str = ""
    trust: bool = False

    @classmethod
    def parse(cls, words: Mapping[str, str]) -> Self:
        """From the shell's variables. Those that a user has added to run.sh are ignored."""
        values = {}
        for field in dataclasses.fields(cls):
            require(field.name in words, "this run.sh is from another version; see `voxstage init` and CHANGELOG.md")
            values[field.name] = _convert(field, words[field.name])
        options = cls(**values)
        options._check_values()
        options._check_places()
        return options

    @property
    def trial_lists(self) -> tuple[Path, ...]:
        return tuple(Path(os.path.abspath(name)) for name in self.trials.split("\n") if name)

    def _check_values(self) -> None:
        require(self.stage <= self.stop_stage, "--stage must not be above --stop-stage")
        require(min(self.num_gauss, self.ivector_dim) >= 0, "--num-gauss and --ivector-dim must not be negative")
        require(not self.init or self.extractor in NETWORKS, f"--init goes with --extractor {' or '.join(NETWORKS)}")
        task = TASKS[self.task]
        kinds = ("auto", *task.backend_kinds)
        require(self.backend in kinds or os.path.isdir(self.backend), f"--backend takes {', '.join(kinds)} or a folder")
        trials = TrialOptions(self.trial_lists, Path(self.enroll) if self.enroll else None)
        costs = CostOptions(tuple(_number("p_target", text) for text in self.p_target.split()))
        scoring = ScoreOptions(costs, threshold=_number("threshold", self.threshold) if self.threshold else None)
        task.check(BackendOptions(self.backend, self.score_norm, self.adapt), trials, scoring)  # type: ignore[arg-type]
        # Each of these checks its own values.
        Jobs(self.nj, self.cmd).through(self.cuda_cmd)
        AudioOptions(self.channel)
        model = ModelOptions(**{name: value for name, value in vars(self).items() if name in vars(ModelOptions())})
        if self.extractor in MADE_HERE:
            has_int8 = self.precision != "int8" or self.extractor == "train-ecapa"
            require(has_int8, f"--precision int8 is for ECAPA and Kaldi's x-vectors, and not for {self.extractor}")
            for name in model.changed().keys() & {"front_end", "layer", "overrides"}:
                require(bool(self.init), f"{flag(name)} does not apply to this model ({self.extractor})")

    def _check_places(self) -> None:
        is_below = not self.tag.startswith("/") and not {"..", "."} & set(self.tag.split("/"))
        require(is_below, "--tag must be a name below exp/")
        require(not re.search(r"[\n\r\t]", self.work + self.tag), "--work and --tag must not hold tabs or line breaks")
        for name in ("data", "train", "enroll", "noise", "rirs", "train_config"):
            path = getattr(self, name)
            require(not path or os.path.exists(path), f"{flag(name)}: {path} does not exist")
        for key in self.trial_lists:
            require(key.exists(), f"--trials: {key} does not exist")
            check_size(key)
        own = [folder.resolve() for folder in (self.directory, self.prepared)]
        for name in ("data", "train", "enroll", "backend", "init"):
            path = Path(getattr(self, name))
            is_inside = path.is_absolute() and any(map(path.resolve().is_relative_to, own))
            require(not is_inside, f"{flag(name)} {path} is inside this experiment; name another --tag")
        for source in filter(None, (self.data, self.train, self.enroll)):
            is_around = any(folder.is_relative_to(Path(source).resolve()) for folder in own)
            require(not is_around, f"{source} would be written to; name another --work")

    def _key(self, name: str) -> object:
        """What an option comes to: a file of settings or trials by its content, and a folder by its place."""
        value = getattr(self, name)
        if name in ("feature_conf", "vad_conf"):
            if self.extractor not in MADE_HERE or self.init:
                return ""
            defaults = EnergyVad() if name == "vad_conf" else Fbank() if self.extractor in NETWORKS else Mfcc()
            return key_of(read_options(Path(value), defaults))
        if name == "train_config" and value:
            return key_of(read_options(Path(value), TrainConfig()))
        if name == "trials":
            return " ".join(map(content_digest, self.trial_lists))
        if name == "front_end" and os.path.isfile(value):
            return content_digest(value)
        if isinstance(value, str) and os.path.isabs(value) and Path(value).is_relative_to(self.work):
            return os.path.relpath(value, self.work)  # so that a moved project keeps its experiments
        return value

    @functools.cached_property
    def _keys(self) -> dict[str, object]:
        return {field.name: self._key(field.name) for field in dataclasses.fields(self) if field.metadata}

    def for_records(self) -> dict[str, Option]:
        names = {"feature_conf": "mfcc_config", "vad_conf": "vad_config"}
        return {
            flag(names.get(field.name, field.name)): Option(field.metadata["stage"], digest(self._keys[field.name]))
            for field in dataclasses.fields(self)
            if field.metadata
        }

    @property
    def corpora(self) -> str:
        return digest(*(self._keys[name] for name in CORPORA))

    @property
    def name(self) -> str:
        """The tag. The default one ends in a digest of all that changes the results."""
        if self.tag:
            return self.tag
        others = {name: key for name, key in self._keys.items() if name not in CORPORA}
        changed = {name: key for name, key in others.items() if key != getattr(RunOptions, name)}
        suffix = digest(*(self._keys[name] for name in CORPORA), *sorted(changed.items()))[:6]
        if self.demo:
            is_plain = changed.keys() <= {"feature_conf", "vad_conf"} and not (self.mfcc_config or self.vad_config)
            return "demo" if is_plain and self.task == "speaker" else f"demo_{suffix}"
        parts = [Path(self.extractor).name.removesuffix(".onnx"), Path(self.data).name]
        if self.task != "speaker":
            parts.append(self.task)
        return re.sub(r"[^\w.+-]", "_", "_".join(part[:40] for part in parts)) + f"_{suffix}"

    @property
    def directory(self) -> Path:
        return Path(self.work, "exp", self.name)

    @property
    def prepared(self) -> Path:
        return Path(self.work, "data", f"{self.name}.prepared")


def _number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise VoxstageError(f"{flag(name)} takes a number, but got {text!r}") from None


def _convert(field: dataclasses.Field[Any], text: str) -> Any:
    name = flag(field.name)
    choices = ("true", "false") if field.type is bool else CHOICES.get(field.name, (text,))
    require(text in choices, f"{name} takes {' or '.join(choices)}, but got {text!r}")
    if field.type is bool:
        return text == "true"
    if field.type is int:
        require(bool(re.fullmatch(r"-?[0-9]{1,9}", text)), f"{name} takes a whole number, but got {text!r}")
        return int(text)
    may_be_path = field.name in ("extractor", "init", "front_end", "backend") and text not in NAMES
    is_path = field.name == "work" or field.metadata.get("path") or (may_be_path and os.path.exists(text))
    return os.path.abspath(text) if text and is_path else text
