"""Speaker verification."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from voxstage.arrays import Array
from voxstage.console import say
from voxstage.corpus.datadir import Corpus
from voxstage.errors import require
from voxstage.kaldi.tables import invert
from voxstage.keys import digest
from voxstage.pipeline.examples import Classes
from voxstage.scoring.adaptation import adapted, can_adapt, check_domain, check_one_domain
from voxstage.scoring.backend import KINDS, MAX_TRAINING_VECTORS, Backend, fit_backend, with_cohort
from voxstage.scoring.backend_files import read_backend, write_backend
from voxstage.scoring.folds import TrainingVectors
from voxstage.scoring.metrics import P_TARGET, Curve, DetectionFigures, detection_curve, measure
from voxstage.scoring.plots import PLOTS, DetCurve, Histograms, Plots, Trial
from voxstage.scoring.protocol import Protocol, make_protocol
from voxstage.scoring.selection import Choice, choose, train_candidates
from voxstage.scoring.vectors import MadeBy, Vectors, check_same_model, find_scp
from voxstage.tasks.base import (
    MAX_HELD_OUT,
    AcrossRecordings,
    BackendOptions,
    Evaluation,
    Material,
    ProtocolSummary,
    Request,
    Selection,
    System,
    Task,
)

if TYPE_CHECKING:
    from voxstage.report.page import TaskPart

WORST = 10


class SpeakerTask(Task):
    backend_kinds = KINDS

    def classes(self, corpus: Corpus, held_out_share: float) -> Classes:
        groups = invert(corpus.utt2spk)
        require(
            2 <= len(groups) < len(corpus.utt2spk),
            "training a network needs speaker labels: two or more speakers, with several utterances",
        )
        # In the order of a digest of their names, so that new speakers hardly change the choice.
        able = sorted((speaker for speaker, utts in groups.items() if len(utts) > 1), key=digest)
        count = min(max(2, round(held_out_share * len(groups))), MAX_HELD_OUT)
        affordable = held_out_share > 0 and len(able) >= 2 and len(groups) >= 3 * count
        return Classes(corpus.utt2spk, corpus.utt2spk, sorted(able[:count]) if affordable else [], by_speed=True)

    def train_backends(self, material: Material, options: BackendOptions, folder: Path) -> Selection:
        fingerprint = MadeBy.read(find_scp(material.data).parent).fingerprint
        train = Vectors.read(material.train, MAX_TRAINING_VECTORS) if material.train else None
        if options.backend in ("auto", *KINDS):
            backends, choice = _trained(train, options)
        else:
            backends, choice = _given(Path(options.backend), train, options)
        check_same_model(fingerprint, choice.backend.model, train.made_by.fingerprint if train else "")
        summary = f"{choice.backend.name} ({choice.reason})"
        if options.adapt:
            backends = _adapted(backends, train, material)
            is_adapted = can_adapt(choice.backend)
            summary += (
                ", adapted to --data" if is_adapted else "; it was not adapted, since cosine has nothing to adapt"
            )
        for backend in backends:
            write_backend(folder / _folder_name(backend), dataclasses.replace(backend, model=fingerprint))
        return Selection(list(dict.fromkeys(map(_folder_name, [choice.backend, *backends]))), summary)

    def score(self, request: Request, folder: Path) -> Evaluation:
        test, options = request.test, request.options
        if request.labelled_only and not (options.trials or options.enroll):
            if not test.is_labelled:
                return Evaluation.of_nothing("--data has no speaker labels, and there are no --trials")
            if len(set(test.speakers)) < 2:
                return Evaluation.of_nothing("--data has one speaker")
        default, *others = (read_backend(path) if path else Backend() for path in request.backends)
        protocol = make_protocol(test, options.trials, options.enroll, normalise=default.normalise_first)
        require(len(protocol.pairs) > 0, f"{test.folder} has one vector, so there is no pair to score")
        curves: dict[str, DetCurve] = {}
        scores = protocol.score(default)
        systems = [_measure(protocol, default, scores, curves)]
        for backend in others:
            if backend.name != default.name:
                systems.append(_measure(protocol, backend, protocol.score(backend), curves))
        protocol.write(folder / "scores", scores)
        llrs = protocol.llrs(default, scores)
        if llrs is not None:
            protocol.write(folder / "llr", llrs)
        elif default.calibration:
            say("note: no log-likelihood ratios are written, since the calibration needs a utt2dur beside the vectors")
        Plots(curves, Histograms.of(scores, protocol.is_target), _worst(protocol, scores)).write(folder / PLOTS)
        plain = [system for system in systems[1:] if system.backend == "cosine" and system.figures]
        headlines = [line for system in [systems[0], *plain] for line in _headlines(system)]
        caveats = ["The back end was adapted to a new domain, without its labels."] if default.is_adapted else []
        if systems[0].figures and protocol.same_recording is not None and not systems[0].across_recordings:
            caveats.append("Both sides of every target are from one recording, so this error rate is optimistic.")
        flaws = []
        if options.enroll and protocol.same_audio is not None and protocol.same_audio.any():
            flaws.append(f"In {protocol.same_audio.sum():,} targets the test utterance is also in --enroll")
        return Evaluation(systems, headlines, caveats, protocol.record(), default.record, flaws)

    def report(self, results: Mapping[str, Any], test: Vectors, folder: Path) -> "TaskPart":
        from voxstage.report import figures
        from voxstage.report.page import TaskPart

        plots = Plots.read(folder / PLOTS)
        pictures = {"DET curves": figures.det(plots.curves)} if plots.curves else {}
        pictures[f"Scores of {results['backend']}"] = figures.distributions(
            plots.histograms, results.get("eer_threshold")
        )
        return TaskPart("speaker", test.speakers, pictures, plots.worst)


def _folder_name(backend: Backend) -> str:
    return backend.name.replace(" + ", "_")


def _adapted(backends: list[Backend], train: Vectors | None, material: Material) -> list[Backend]:
    has_trained = any(map(can_adapt, backends))
    require(has_trained, "--adapt true needs a trained back end, and cosine has nothing to adapt: give --train")
    domain = Vectors.read(material.data, MAX_TRAINING_VECTORS)
    check_domain(domain.matrix, "--data")
    if train and material.enrolment:
        check_one_domain(train.matrix, Vectors.read(material.enrolment, MAX_TRAINING_VECTORS).matrix, domain.matrix)
    record = domain.record()
    return [
        dataclasses.replace(adapted(backend, domain.matrix), record=backend.record | record)
        if can_adapt(backend)
        else backend
        for backend in backends
    ]


def _given(folder: Path, train: Vectors | None, options: BackendOptions) -> tuple[list[Backend], Choice]:
    """The user's back end, with plain cosine beside it."""
    backend = dataclasses.replace(read_backend(folder), held_out_eer=None)
    if options.score_norm not in ("auto", backend.norm):
        if options.score_norm == "none":
            backend = dataclasses.replace(backend, norm="none", cohort=None)
        else:
            require(train is not None, f"--score-norm {options.score_norm} needs --train, for the cohort")
            assert train
            backend = with_cohort(backend, options.score_norm, train.matrix, train.speakers)
            backend = dataclasses.replace(backend, record=backend.record | train.record())
        backend = dataclasses.replace(backend, calibration=None)
    backends = [backend] if backend.name == "cosine" else [Backend(), backend]
    return backends, Choice(backend, "from the folder that was given")


def _trained(train: Vectors | None, options: BackendOptions) -> tuple[list[Backend], Choice]:
    """All back ends that the data can support, and the one to use."""
    norm = "none" if options.score_norm == "auto" else options.score_norm
    if train is None:
        is_plain = options.backend in ("auto", "cosine") and norm == "none"
        require(is_plain, "any back end but plain cosine needs --train")
        return [Backend()], Choice(Backend(), "there is no --train")
    data = TrainingVectors.of(train)
    folds, targets = data.folds()
    norms = ["none", "s-norm" if norm == "s-norm" else "as-norm"]
    candidates = train_candidates(list(KINDS), norms, data, folds)
    wanted_norm = norm if options.adapt else options.score_norm  # a cohort of the old domain would undo the gain
    allowed = [
        candidate
        for candidate in candidates
        if options.backend in ("auto", candidate.backend.kind) and wanted_norm in ("auto", candidate.backend.norm)
    ]
    if not allowed:  # fitting it alone raises the reason
        kind = "cosine" if options.backend == "auto" else options.backend
        with_cohort(fit_backend(kind, data.matrix, data.labels), norm, data.matrix, data.labels)
    record = train.record()
    backends = [dataclasses.replace(candidate.backend, record=record) for candidate in candidates]
    choice = choose(allowed, data.held_out_speakers, targets)
    _warn_of_own_cohort(choice.backend, backends)
    return backends, choice._replace(backend=dataclasses.replace(choice.backend, record=record))


def _warn_of_own_cohort(chosen: Backend, backends: list[Backend]) -> None:
    plain = next((other.held_out_eer for other in backends if other.name == chosen.kind), None)
    if chosen.plda and plain is not None and chosen.held_out_eer is not None and chosen.held_out_eer > plain:
        say(
            f"note: {chosen.norm} takes the held-out EER from {100 * plain:.2f} to {100 * chosen.held_out_eer:.2f} %. "
            "Its cohort is the PLDA's own training speakers, who score unlike new ones; see docs/scoring.md"
        )


def _measure(protocol: Protocol, backend: Backend, scores: Array, curves: dict[str, DetCurve]) -> System:
    """Also adds its DET curve to `curves`."""
    is_target = protocol.is_target
    targets = None if is_target is None else int(is_target.sum())
    summary = ProtocolSummary(protocol.description, len(protocol.pairs), protocol.skipped, targets, P_TARGET)
    if is_target is None or not protocol.is_measurable:
        return System(backend.name, summary, None, backend.held_out_eer)
    llrs = protocol.llrs(backend, scores)
    curve, figures = _figures(protocol, scores, llrs, slice(None))
    curves[backend.name] = DetCurve.of(curve)
    across = None
    same = protocol.same_recording
    if same is not None and (others := int((is_target & ~same).sum())):
        apart = _figures(protocol, scores, llrs, ~same)[1] if same.any() else figures
        across = AcrossRecordings(int((~same).sum()), others, apart)
    return System(backend.name, summary, figures, backend.held_out_eer, across)


def _figures(
    protocol: Protocol, scores: Array, llrs: Array | None, kept: Array | slice
) -> tuple[Curve, DetectionFigures]:
    is_target = np.asarray(protocol.is_target)[kept]
    curve = detection_curve(scores[kept], is_target)
    utterances = len(np.unique(protocol.pairs[kept][is_target, 1]))
    own_llrs = None if llrs is None else llrs[kept]
    return curve, measure(curve, scores[kept], is_target, protocol.speakers[kept], own_llrs, utterances)


def _worst(protocol: Protocol, scores: Array) -> dict[str, list[Trial]]:
    if protocol.is_target is None or not protocol.is_measurable:
        return {}
    order = np.argsort(scores, kind="stable")
    is_target = protocol.is_target[order]
    lowest_targets = order[is_target][:WORST]
    highest_others = order[~is_target][::-1][:WORST]
    return {
        "targets": list(protocol.named(scores, lowest_targets)),
        "others": list(protocol.named(scores, highest_others)),
    }


def _rates(figures: DetectionFigures) -> str:
    eer = f"EER {100 * figures.eer:.2f} %"
    if interval := figures.intervals.get("eer"):
        eer += f" ({100 * interval[0]:.2f} to {100 * interval[1]:.2f})"
    return f"{eer}, minDCF {figures.min_dcf:.3f}"


def _headlines(system: System) -> list[str]:
    """The count of skipped trials stands beside the figures."""
    trials = f"{system.protocol.trials:,} trials"
    if isinstance(system.figures, DetectionFigures):
        parts = [_rates(system.figures), trials]
    else:
        parts = [trials, "no error rates without both target and non-target labels"]
    if system.protocol.skipped_trials:
        parts.append(f"{system.protocol.skipped_trials:,} more left out for skipped utterances")
    lines = [f"{system.backend}: {', '.join(parts)}"]
    across = system.across_recordings
    if across and across.trials < system.protocol.trials:
        lines.append(f"  across recordings: {_rates(across.figures)}, {across.targets:,} targets")
    return lines
