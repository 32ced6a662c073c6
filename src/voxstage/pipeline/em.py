"""What the i-vector training steps share: their data, statistics summed over shards, and iterations that resume."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from voxstage.arrays import Array, batches
from voxstage.console import say
from voxstage.corpus.datadir import Corpus, read_data_dir
from voxstage.corpus.training_record import TrainingRecord
from voxstage.errors import VoxstageError, counted, require
from voxstage.extractors.ivector.engine import Engine, engine_for
from voxstage.features.frontend import FrontEnd
from voxstage.files import atomic
from voxstage.jobs.cached_map import Context, Worker
from voxstage.jobs.job import Job
from voxstage.jobs.options import Jobs
from voxstage.kaldi.archives import Loader
from voxstage.keys import digest_all
from voxstage.pipeline.features import with_archives
from voxstage.pipeline.hashes import training_record
from voxstage.pipeline.probes import SETTINGS
from voxstage.pipeline.reader import FeatureReader
from voxstage.pipeline.recording import Step
from voxstage.pipeline.sources import STORED, Source, stored_sources
from voxstage.runtime.devices import Device, check_device, resolve_device
from voxstage.runtime.gpu import turn_off_tf32
from voxstage.training.sizing import Size, choose_size
from voxstage.training.ubm import Totals

CHUNK_UTTERANCES = 2048  # between two chances to save
SAVE_SECONDS = 60
Data = Annotated[Path, "a data directory with feats.scp and vad.scp"]
Output = Annotated[Path, "where the model goes"]
FitToData = Annotated[bool, "options that are not given fit the amount of speech, instead of being Kaldi's defaults"]


@dataclass(frozen=True)
class Training:
    jobs: Jobs
    device: Device = "auto"
    stage: Annotated[int, "without effect: training goes on from its last whole iteration"] = 0
    num_processes: Annotated[int, "without effect: raise --nj"] = 1
    cleanup: Annotated[bool, "without effect: only the final model is kept"] = True

    def __post_init__(self) -> None:
        check_device(self.device)


@dataclass(frozen=True)
class TrainingSet:
    """The utterances that have voiced frames, and how to run jobs on them."""

    sources: list[Source]
    frames: list[float]  # voiced, in each
    width: int
    context: Context
    device: str
    labels: Corpus

    @classmethod
    def read(cls, step: Step, data: Path, training: Training) -> Self:
        context = step.context(training.jobs.sharing(training.device))
        step.reads(data, probe=SETTINGS)
        corpus = read_data_dir(data, needs_languages=False)
        stored = stored_sources(data, corpus, context)
        step.reads(data, probe=STORED, reading=stored.reading)
        step.recheck = stored.has_opaque_pipes
        if stored.unreadable:
            say(f"  left out: {counted(len(stored.unreadable), 'unreadable utterance')}")
        sources = with_archives(stored, context)
        with Loader() as loader:
            frames = [float(np.count_nonzero(loader.load(source.utt, source.vad))) for source in sources]
        require(any(frames), f"{data} has no voiced frames to train on")
        voiced = [source for source, count in zip(sources, frames, strict=True) if count]
        labels = Corpus(corpus.utt2spk, utt2uniq=corpus.utt2uniq)
        return cls(voiced, [count for count in frames if count], stored.width(), context, training.device, labels)

    @property
    def jobs(self) -> Jobs:
        assert self.context.jobs
        return self.context.jobs

    @property
    def shards(self) -> int:
        return min(self.jobs.count, len(self.sources))

    @property
    def key(self) -> str:
        return digest_all((source.feats_key, source.vad_key) for source in self.sources)

    def size(self, front_end: FrontEnd, gaussians: int) -> Size:
        """That of a system which fits this much speech. `gaussians` may be 0."""
        originals = {self.labels.utt2uniq.get(source.utt, source.utt) for source in self.sources}
        count = len(self.sources)
        languages = front_end.sdc is not None
        return choose_size(
            int(sum(self.frames)), count, gaussians, languages=languages, variants=count / len(originals)
        )

    def record(self) -> TrainingRecord:
        return training_record(self.sources, self.labels, FrontEnd(None), self.context)

    def reading(self, front_end: FrontEnd, subsample: int = 1) -> "FrameReading":
        return FrameReading(front_end, self.width * front_end.factor, subsample, self.device)


class FrameReading(NamedTuple):
    """How a job gets the model's input, and what it computes on."""

    front_end: FrontEnd
    dim: int
    subsample: int
    device: str

    def engine(self, worker: Worker) -> Engine:
        device = resolve_device(self.device, worker.number)
        if device != "cpu":
            turn_off_tf32()
        return engine_for(device)

    def frames(self, sources: Iterable[Source], worker: Worker) -> Iterator[Array]:
        """(frames, dim) for each."""
        with FeatureReader(self.front_end) as reader:
            for source in sources:
                try:
                    features = reader.read(source)
                    frames = self.front_end.finish(features.frames, features.voiced)
                except VoxstageError as error:
                    raise VoxstageError(f"{source.utt}: {error}") from None
                require(frames.shape[1] == self.dim, f"{source.utt} gives {frames.shape[1]} inputs, not {self.dim}")
                yield frames[:: self.subsample]
                worker.tick()


@dataclass(frozen=True)
class Iteration:
    """The files of one round of EM, in a training's scratch folder."""

    scratch: Path
    suffix: str
    index: int
    count: int

    @property
    def model(self) -> Path:
        return self.scratch / f"{self.index}{self.suffix}"

    @property
    def next_model(self) -> Path:
        return self.scratch / f"{self.index + 1}{self.suffix}"

    @property
    def is_last(self) -> bool:
        return self.index + 1 == self.count

    @property
    def label(self) -> str:
        return f"final{self.suffix}, iteration {self.index + 1} of {self.count}"

    def totals(self, shards: int, number: int) -> Path:
        return self.scratch / f"{self.index}.acc.{shards}.{number}.npz"

    def accumulate(self, job: Job, add: Callable[[list[Any], Totals], None]) -> None:
        """Sum this shard's statistics into a file. It is saved now and then, and a later job goes on from there."""
        path = self.totals(job.shards, job.number)
        totals = _load(path) if path.exists() else {}
        resumed = int(totals.pop("position", 0))
        position = resumed
        job.tick(position)
        saved = time.monotonic()
        patience = float(SAVE_SECONDS)

        def save() -> None:
            with atomic(path) as stream:
                np.savez(stream, position=position, **totals)  # type: ignore[arg-type]

        for chunk in batches(islice(job.items(), position, None), CHUNK_UTTERANCES):
            started = time.monotonic()
            if started - saved > patience:
                save()
                saved = time.monotonic()
                patience = max(patience, 20 * (saved - started))  # saving takes a twentieth of the time at most
            add(chunk, totals)
            position += len(chunk)
        if position > resumed:
            save()

    def sum_shards(self, shards: int) -> Totals:
        totals: Totals = {}
        for number in range(1, shards + 1):
            with np.load(self.totals(shards, number)) as stored:
                add_into(totals, stored.items())
        return totals


def add_into(totals: Totals, more: Iterable[tuple[str, Array]]) -> None:
    for name, values in more:
        if name in totals:
            totals[name] += values
        else:
            totals[name] = values


def _load(path: Path) -> Totals:
    with np.load(path) as stored:
        return dict(stored)


def iterate(
    scratch: Path, suffix: str, count: int, start: Callable[[Path], None], improve: Callable[[Iteration], None]
) -> Path:
    """`start` writes the first model, and `improve` each next one. It goes on from the last that is there."""
    require(count >= 0, "--num-iters must not be negative")
    rounds = [Iteration(scratch, suffix, index, count) for index in range(count + 1)]
    first = next((iteration.index for iteration in reversed(rounds) if iteration.model.exists()), None)
    if first is None:
        start(rounds[0].model)
    else:
        say(f"  final{suffix}: going on from iteration {first}")
    for iteration in rounds[first or 0 : count]:
        improve(iteration)
        for path in scratch.glob(f"{iteration.index}.*"):
            path.unlink()
    return rounds[count].model
