"""Training of the diagonal and the full-covariance UBM, in jobs."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from voxstage.console import say
from voxstage.corpus.training_record import TrainingRecord
from voxstage.errors import require
from voxstage.extractors.folder import write_card
from voxstage.extractors.ivector.alignment import Aligner, Pruning
from voxstage.extractors.ivector.model import model_front_end
from voxstage.features.frontend import FrontEnd, find_conf, record_conf
from voxstage.files import copy_file, write_lines
from voxstage.jobs.job import Job
from voxstage.jobs.shards import Progress, run_once, run_shards
from voxstage.kaldi.models import read_diag_gmm, read_full_gmm, write_diag_gmm, write_full_gmm
from voxstage.pipeline.em import FrameReading, Iteration, TrainingSet, add_into, iterate
from voxstage.pipeline.origin import check_feature_options
from voxstage.training import ubm

KALDI_SUBSAMPLE = 5
KALDI_ITERATIONS = 4
MIN_FRAMES_PER_GAUSSIAN = 10
INITIAL_UTTERANCES = 5000
TRAINING_MIN_POST = 1e-4
Subsample = Annotated[int | None, f"train on every n-th frame; Kaldi's default is {KALDI_SUBSAMPLE}"]
MinWeight = Annotated[float, "the floor on a Gaussian's weight"]


def describe_model(directory: Path, front_end: FrontEnd, **details: Any) -> None:
    """The front end, in our form and in the files that Kaldi's scripts look for."""
    write_card(directory, "ivector", front_end, **details)
    record_conf(directory, front_end)
    if deltas := front_end.deltas:
        options = f"--delta-window={deltas.delta_window} --delta-order={deltas.delta_order}"
        write_lines(directory / "delta_opts", [options])


def inherited_front_end(
    model_dir: Path, input_dim: int, data: Path, width: int, *, apply_cmn: bool, feat_type: str
) -> FrontEnd:
    """That of the model that a training starts from. `width` is that of the data's features."""
    front_end = model_front_end(model_dir, input_dim, width, feat_type)
    front_end = front_end.overridden("auto", "auto" if apply_cmn else "none")
    check_feature_options(data, front_end)
    wanted = input_dim // front_end.factor
    require(width * front_end.factor == input_dim, f"{data} has {width} features, but {model_dir} takes {wanted}")
    raw = find_conf(data)
    return front_end if front_end.analysis else dataclasses.replace(front_end, analysis=raw.analysis, vad=raw.vad)


def _improve(
    expect: Callable[[Iteration, Job], None],
    maximise: Callable[[Iteration, ubm.Totals], None],
    speech: TrainingSet,
    iteration: Iteration,
) -> None:
    logs = speech.context.logs
    log = logs / f"acc.{iteration.index}"
    run_shards(
        partial(expect, iteration), speech.sources, speech.frames, jobs=speech.jobs, log=log, label=iteration.label
    )
    update = partial(_update, maximise, iteration, speech.shards)
    likelihood = run_once(update, jobs=speech.jobs, log=logs / f"update.{iteration.index}")
    say(f"  {iteration.label}: log-likelihood {likelihood:.3f} a frame")


def _update(maximise: Callable[[Iteration, ubm.Totals], None], iteration: Iteration, shards: int) -> float:
    """The M-step. Returns the log-likelihood of a frame under the model before it."""
    totals = iteration.sum_shards(shards)
    frames = totals["moments"].reshape(len(totals["moments"]), -1)[:, -1].sum()
    maximise(iteration, totals)
    return float(totals["score"] / frames)


@dataclass(frozen=True)
class DiagTraining:
    front_end: FrontEnd
    gaussians: int
    subsample: int
    iterations: int
    initial_rounds: int
    initial_frames: int
    min_weight: float

    def train(self, speech: TrainingSet, scratch: Path, result: Path) -> None:
        counts = self.gaussians, self.subsample, self.initial_rounds, self.initial_frames
        require(min(counts) > 0, "the numbers of Gaussians, frames and rounds must be above 0")
        usable = min(sum(speech.frames) / self.subsample, self.initial_frames)
        require(
            usable >= MIN_FRAMES_PER_GAUSSIAN * self.gaussians,
            f"{usable:.0f} voiced frames are too few for {self.gaussians} Gaussians; ask for fewer",
        )
        expect = partial(self._expect, speech.reading(self.front_end, self.subsample))
        improve = partial(_improve, expect, self._maximise, speech)
        start = partial(self._start, speech)
        copy_file(iterate(scratch, ".dubm", self.iterations, start, improve), result / "final.dubm")
        speech.record().write(result)
        describe_model(result, self.front_end)

    def _start(self, speech: TrainingSet, path: Path) -> None:
        # An even spread of utterances, and of their frames, that comes to about `initial_frames`.
        sources = speech.sources[:: max(1, len(speech.sources) // INITIAL_UTTERANCES)]
        frames = int(sum(speech.frames) * len(sources) / len(speech.sources))
        reading = speech.reading(self.front_end, subsample=-(-frames // self.initial_frames))
        run_shards(
            partial(self._initialise, reading, path),
            sources,
            [1.0] * len(sources),
            jobs=speech.jobs.alone(),
            log=speech.context.logs / "gmm_init",
            ticks=Progress(len(sources) * (1 + self.initial_rounds), "step"),
        )

    def _initialise(self, reading: FrameReading, path: Path, job: Job) -> None:
        blocks = [block.copy() for block in reading.frames(job.items(), job)]
        tick = partial(job.tick, len(blocks))
        gmm = ubm.initial_diag(np.concatenate(blocks), self.gaussians, self.initial_rounds, reading.engine(job), tick)
        write_diag_gmm(path, gmm)

    def _expect(self, reading: FrameReading, iteration: Iteration, job: Job) -> None:
        gmm = read_diag_gmm(iteration.model)
        engine = reading.engine(job)

        def add(sources: list[Any], totals: ubm.Totals) -> None:
            add_into(totals, ubm.diag_statistics(gmm, reading.frames(sources, job), engine).items())

        iteration.accumulate(job, add)

    def _maximise(self, iteration: Iteration, totals: ubm.Totals) -> None:
        write_diag_gmm(iteration.next_model, ubm.update_diag(read_diag_gmm(iteration.model), totals, self.min_weight))


@dataclass(frozen=True)
class FullTraining:
    front_end: FrontEnd
    subsample: int
    iterations: int
    num_gselect: int
    min_weight: float
    remove_low_counts: bool

    def train(self, speech: TrainingSet, initial: Path, scratch: Path, result: Path) -> None:
        require(min(self.subsample, self.num_gselect) > 0, "--subsample and --num-gselect must be above 0")

        def start(path: Path) -> None:
            write_full_gmm(
                path, read_full_gmm(initial) if initial.suffix == ".ubm" else read_diag_gmm(initial).to_full()
            )

        expect = partial(self._expect, speech.reading(self.front_end, self.subsample))
        improve = partial(_improve, expect, self._maximise, speech)
        copy_file(iterate(scratch, ".ubm", self.iterations, start, improve), result / "final.ubm")
        (TrainingRecord.read(initial.parent) | speech.record()).write(result)
        describe_model(result, self.front_end)

    def _expect(self, reading: FrameReading, iteration: Iteration, job: Job) -> None:
        pruning = Pruning(self.num_gselect, TRAINING_MIN_POST)
        aligner = Aligner(read_full_gmm(iteration.model), pruning, reading.engine(job))

        def add(sources: list[Any], totals: ubm.Totals) -> None:
            add_into(totals, ubm.full_statistics(aligner, reading.frames(sources, job)).items())

        iteration.accumulate(job, add)

    def _maximise(self, iteration: Iteration, totals: ubm.Totals) -> None:
        remove = self.remove_low_counts and iteration.is_last
        gmm = ubm.update_full(read_full_gmm(iteration.model), totals, self.min_weight, remove=remove)
        write_full_gmm(iteration.next_model, gmm)
