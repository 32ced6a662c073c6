"""Training of the i-vector extractor, in jobs."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array, batches
from voxstage.console import say
from voxstage.corpus.split import balanced_ranges
from voxstage.corpus.training_record import TrainingRecord
from voxstage.errors import require
from voxstage.extractors.ivector.alignment import BATCH_FRAMES, Aligner, Posteriors, Pruning
from voxstage.extractors.ivector.subspace import Subspace
from voxstage.features.frontend import FrontEnd
from voxstage.files import copy_file
from voxstage.jobs.cache import PRIVATE, Cache
from voxstage.jobs.cached_map import Computation, Result, Worker, cached_map
from voxstage.jobs.job import Job
from voxstage.jobs.revisions import REVISIONS
from voxstage.jobs.shards import Progress, run_once, run_shards
from voxstage.kaldi.archives import Loader, encode
from voxstage.kaldi.models import read_extractor, read_full_gmm, write_extractor
from voxstage.keys import digest
from voxstage.pipeline.em import FrameReading, Iteration, TrainingSet, iterate
from voxstage.pipeline.sources import Source
from voxstage.pipeline.ubm import describe_model
from voxstage.training import total_variability
from voxstage.training.ubm import Totals

MAX_DIM = 2000


class _Batch(NamedTuple):
    sources: list[Source]
    frames: float


class _Aligned(NamedTuple):
    source: Source
    posteriors: str  # their location


@dataclass(frozen=True)
class _Alignment(Computation[_Batch]):
    """The posteriors, which are the same in every iteration: a row of frame, Gaussian and weight for each.

    They serve one training alone, so they are kept in its scratch folder, whose name is their key.
    """

    kind = "posteriors"
    signature = "all"
    ubm: Path
    pruning: Pruning
    reading: FrameReading

    def name(self, item: _Batch) -> str:
        return item.sources[0].utt

    def key(self, source: Source) -> str:
        return digest(REVISIONS["posteriors"], source.utt, source.feats_key, source.vad_key)

    def keys(self, item: _Batch) -> Sequence[str]:
        return [self.key(source) for source in item.sources]

    def weights(self, items: Sequence[_Batch]) -> list[float]:
        return [item.frames for item in items]

    def progress(self, items: Sequence[_Batch], weights: Sequence[float]) -> Progress:
        return Progress(sum(len(item.sources) for item in items), "utt")

    def compute(self, items: Iterator[_Batch], worker: Worker) -> Iterator[Result]:
        aligner = Aligner(read_full_gmm(self.ubm), self.pruning, self.reading.engine(worker))
        for item in items:
            aligned = aligner.align(self.reading.frames(item.sources, worker))
            for source, (_, posteriors) in zip(item.sources, aligned, strict=True):
                yield Result(self.key(source), encode(np.column_stack(posteriors)), len(posteriors.frame))


def _alignment_batches(speech: TrainingSet) -> Iterator[_Batch]:
    """A posterior's last bits depend on its batch. So the batches are fixed, and a resumed run gives the same model."""
    for shard in balanced_ranges(speech.frames, speech.shards):
        for rows in batches(shard, BATCH_FRAMES, lambda row: speech.frames[row]):
            yield _Batch([speech.sources[row] for row in rows], sum(speech.frames[row] for row in rows))


@dataclass(frozen=True)
class ExtractorTraining:
    front_end: FrontEnd
    pruning: Pruning
    dim: int
    iterations: int
    # The posterior scale moves into the final precisions, where it has the same effect. The model then gives the same
    # vectors under anyone's default options, Kaldi's included.
    folds_scale: bool
    use_weights: bool = False

    def train(self, speech: TrainingSet, ubm: Path, scratch: Path, result: Path) -> None:
        require(2 <= self.dim <= MAX_DIM, f"--ivector-dim must lie between 2 and {MAX_DIM}")
        ubm = ubm.absolute()
        reading = speech.reading(self.front_end)
        jobs, logs = speech.jobs, speech.context.logs

        @cache
        def aligned() -> list[_Aligned]:
            alignment = _Alignment(ubm, self.pruning, reading)
            context = dataclasses.replace(speech.context, cache=Cache(scratch / PRIVATE, scratch))
            entries = cached_map(alignment, list(_alignment_batches(speech)), context, "post").entries
            return [_Aligned(source, entries[alignment.key(source)].location) for source in speech.sources]

        def start(path: Path) -> None:
            run_once(partial(self._initialise, ubm, path), jobs=jobs, log=logs / "init")

        def improve(iteration: Iteration) -> None:
            expect = partial(_expect, reading, iteration)
            log = logs / f"acc.{iteration.index}"
            run_shards(expect, aligned(), speech.frames, jobs=jobs, log=log, label=iteration.label)
            maximise = partial(self._maximise, iteration, speech.shards)
            run_once(maximise, jobs=jobs, log=logs / f"update.{iteration.index}")
            say(f"  {iteration.label}")

        copy_file(iterate(scratch, ".ie", self.iterations, start, improve), result / "final.ie")
        copy_file(ubm, result / "final.ubm")
        (TrainingRecord.read(ubm.parent) | speech.record()).write(result)
        pruning = dataclasses.replace(self.pruning, posterior_scale=1.0) if self.folds_scale else self.pruning
        describe_model(result, self.front_end, pruning=dataclasses.asdict(pruning))

    def _initialise(self, ubm: Path, path: Path) -> None:
        write_extractor(
            path, total_variability.initial_model(read_full_gmm(ubm), self.dim, use_weights=self.use_weights)
        )

    def _maximise(self, iteration: Iteration, shards: int) -> None:
        model = total_variability.update(read_extractor(iteration.model), iteration.sum_shards(shards))
        if self.folds_scale and iteration.is_last:
            model.precisions[:] *= self.pruning.posterior_scale
        write_extractor(iteration.next_model, model)


def _expect(reading: FrameReading, iteration: Iteration, job: Job) -> None:
    subspace = Subspace(read_extractor(iteration.model), reading.engine(job))
    gaussian_type = np.min_scalar_type(subspace.count)

    def with_posteriors(items: list[_Aligned]) -> Iterator[tuple[Array, Posteriors]]:
        with Loader() as loader:
            for item, frames in zip(items, reading.frames((item.source for item in items), job), strict=True):
                frame, gaussian, weight = loader.load(item.source.utt, item.posteriors).T
                yield frames, Posteriors(frame.astype(np.int32), gaussian.astype(gaussian_type), weight)

    def add(items: list[_Aligned], totals: Totals) -> None:
        if not totals:
            totals |= total_variability.empty_totals(subspace.count, subspace.features, subspace.dim)
            if subspace.weights:
                totals |= total_variability.empty_weight_totals(subspace.count, subspace.dim)
        total_variability.accumulate(subspace, with_posteriors(items), totals)

    iteration.accumulate(job, add)
