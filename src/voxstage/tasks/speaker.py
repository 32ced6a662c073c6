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
from voxstage.scoring.backend import KINDS, MAX_TRAINING_VECTORS, Backend, adapted, fit_backend, with_cohort
from voxstage.scoring.backend_files import read_backend, write_backend
from voxstage.scoring.metrics import P_TARGET, DetectionFigures, detection_curve, measure
from voxstage.scoring.plots import PLOTS, DetCurve, Histograms, Plots, Trial
from voxstage.scoring.protocol import Protocol, make_protocol
from voxstage.scoring.selection import Choice, choose, train_candidates
from voxstage.scoring.vectors import MadeBy, Vectors, check_same_model, find_scp
from voxstage.tasks.base import (
    MAX_HELD_OUT,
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
        require(not options.adapt or len(backends) > 1, "--adapt true needs a trained back end: give --train")
        domain = Vectors.read(material.data, MAX_TRAINING_VECTORS) if options.adapt else None
        for backend in backends:
            if domain and backend.kind != "cosine":
                backend = adapted(backend, domain.matrix)
            write_backend(folder / _folder_name(backend), dataclasses.replace(backend, model=fingerprint))
        summary = f"{choice.backend.name} ({choice.reason})"
        if options.adapt and choice.backend.kind == "cosine":
            summary += "; it was not adapted, since cosine has nothing to adapt"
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
        caveats = ["The back end was adapted to a new domain, without its labels."] if default.is_adapted else []
        return Evaluation(systems, [_headline(system) for system in [systems[0], *plain]], caveats)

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
    labels = np.unique(train.speakers, return_inverse=True)[1]
    # A network is too good on the speakers that it was trained on, so only those that it held out can judge.
    held_out = np.isin(train.speakers, train.made_by.held_out)
    count = len(set(labels[held_out]))
    norms = ["none", "s-norm" if norm == "s-norm" else "as-norm"]
    candidates = train_candidates(
        list(KINDS), norms, train.matrix, labels, train.seconds, held_out if count > 1 else None
    )
    allowed = [
        candidate
        for candidate in candidates
        if options.backend in ("auto", candidate.backend.kind)
        and options.score_norm in ("auto", candidate.backend.norm)
    ]
    if not allowed:  # fitting it alone raises the reason
        kind = "cosine" if options.backend == "auto" else options.backend
        with_cohort(fit_backend(kind, train.matrix, labels), norm, train.matrix, labels)
    return [candidate.backend for candidate in candidates], choose(allowed, count if count > 1 else 0)


def _measure(protocol: Protocol, backend: Backend, scores: Array, curves: dict[str, DetCurve]) -> System:
    """Also adds its DET curve to `curves`."""
    is_target = protocol.is_target
    targets = None if is_target is None else int(is_target.sum())
    summary = ProtocolSummary(protocol.description, len(protocol.pairs), protocol.skipped, targets, P_TARGET)
    figures = None
    if is_target is not None and protocol.is_measurable:
        curve = detection_curve(scores, is_target)
        curves[backend.name] = DetCurve.of(curve)
        figures = measure(curve, scores, is_target, protocol.speakers, protocol.llrs(backend, scores))
    return System(backend.name, summary, figures, backend.held_out_eer)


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


def _headline(system: System) -> str:
    """The count of skipped trials stands beside the figures."""
    trials = f"{system.protocol.trials:,} trials"
    if isinstance(system.figures, DetectionFigures):
        eer = f"EER {100 * system.figures.eer:.2f} %"
        if interval := system.figures.intervals.get("eer"):
            eer += f" ({100 * interval[0]:.2f} to {100 * interval[1]:.2f})"
        parts = [eer, f"minDCF {system.figures.min_dcf:.3f}", trials]
    else:
        parts = [trials, "no error rates without both target and non-target labels"]
    if system.protocol.skipped_trials:
        parts.append(f"{system.protocol.skipped_trials:,} more left out for skipped utterances")
    return f"{system.backend}: {', '.join(parts)}"
