"""Language identification."""

from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.datadir import Corpus
from voxstage.corpus.training_record import NOTHING, TrainingRecord
from voxstage.errors import VoxstageError, require
from voxstage.files import read_versioned, write_json, write_lines
from voxstage.kaldi.models import read_array, write_array
from voxstage.kaldi.tables import invert, write_table
from voxstage.keys import digest
from voxstage.pipeline.examples import Classes
from voxstage.scoring.backend import MAX_TRAINING_VECTORS
from voxstage.scoring.backend_files import CARD, VERSION
from voxstage.scoring.languages import (
    KINDS,
    LanguageFigures,
    LanguageModel,
    cross_validate,
    detection_llrs,
    fit_languages,
    measure_languages,
)
from voxstage.scoring.vectors import Vectors, check_same_model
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
    TrialOptions,
)

if TYPE_CHECKING:
    from voxstage.report.page import TaskPart

GIVEN, NONE = "given", "none"  # in place of a kind: a folder of the user's; too few languages to train on
KEPT_SPEAKERS = 2  # of each language are never held out


class Stored(NamedTuple):
    kind: str
    model: LanguageModel | None
    trained_on: str | None  # the key of its training vectors
    record: TrainingRecord = NOTHING


class LanguageTask(Task):
    backend_kinds = KINDS
    reads_languages = True
    trains_on_data = True

    def check(self, backends: BackendOptions, trials: TrialOptions) -> None:
        is_plain = trials == TrialOptions() and not backends.adapt and backends.score_norm == "auto"
        require(is_plain, "--enroll, --trials, --adapt and --score-norm are not for --task lid")

    def classes(self, corpus: Corpus, held_out_share: float) -> Classes:
        """Speakers are held out, from each language in turn. Every language is trained on."""
        require(len(set(corpus.utt2lang.values())) > 1, "training a network needs utterances of two or more languages")
        speakers = {
            language: sorted({corpus.utt2spk[utt] for utt in utts}, key=digest)
            for language, utts in invert(corpus.utt2lang).items()
        }
        needed = {speaker for own in speakers.values() for speaker in own[:KEPT_SPEAKERS]}
        in_turn = (speaker for rank in zip_longest(*speakers.values()) for speaker in rank if speaker)
        spare = [speaker for speaker in dict.fromkeys(in_turn) if speaker not in needed]
        count = min(max(2, round(held_out_share * len(set(corpus.utt2spk.values())))), MAX_HELD_OUT)
        held_out = sorted(spare[:count]) if held_out_share else []
        return Classes(corpus.utt2lang, corpus.utt2spk, held_out, by_speed=False)

    def train_backends(self, material: Material, options: BackendOptions, folder: Path) -> Selection:
        role = "--train" if material.train else "--data"
        vectors = Vectors.read(material.train or material.data, MAX_TRAINING_VECTORS)
        if options.backend not in ("auto", *KINDS):
            backends = [_read(Path(options.backend), vectors)._replace(kind=GIVEN, trained_on=None)]
            source = "from the folder that was given"
        elif vectors.languages is None or len(set(vectors.languages)) < 2:
            backends = [Stored(NONE, None, None)]
            source = f"{role} has fewer than two languages"
        else:
            kinds = sorted(KINDS, key=lambda kind: kind != options.backend)
            models = [fit_languages(kind, vectors.matrix, vectors.languages) for kind in kinds]
            origin = material.train_key, vectors.record()
            backends = [Stored(kind, model, *origin) for kind, model in zip(kinds, models, strict=True)]
            source = f"trained on {role}"
        for backend in backends:
            _write(folder / backend.kind, backend, vectors.made_by.fingerprint)
        default = backends[0]
        languages = f", {len(default.model.languages)} languages," if default.model else ":"
        return Selection([backend.kind for backend in backends], f"{default.kind}{languages} {source}")

    def score(self, request: Request, folder: Path) -> Evaluation:
        test = request.test
        systems: list[System] = []
        caveats = []
        record = NOTHING
        for path in request.backends:
            require(path is not None, "languages need a trained back end: see steps/choose_backend.sh --task lid")
            assert path
            backend = _read(path, test)
            if any(system.backend == backend.kind for system in systems):
                continue
            try:
                scores, description = _log_likelihoods(backend, request)
            except VoxstageError as error:
                if not request.labelled_only:
                    raise
                return Evaluation.of_nothing(str(error))
            assert backend.model
            languages = backend.model.languages
            figures = None
            if test.languages is not None:
                figures = measure_languages(scores, languages, test.languages, test.speakers)
            if not systems:
                _write_scores(folder, test.ids, languages, scores)
                record = NOTHING if _is_cross_validated(backend, request) else backend.record
                if test.languages is not None and (unknown := sorted(set(test.languages) - set(languages))):
                    caveats.append(
                        f"The back end does not know {', '.join(unknown)}: those utterances count as errors."
                    )
            systems.append(
                System(backend.kind, ProtocolSummary(description, len(test.ids), len(test.skipped)), figures)
            )
        return Evaluation(systems, list(dict.fromkeys(map(_headline, systems))), caveats, test.record(), record)

    def report(self, results: Mapping[str, Any], test: Vectors, folder: Path) -> "TaskPart":
        from voxstage.report import figures
        from voxstage.report.page import TaskPart

        pictures = {"Confusion": figures.confusion(results["confusion"])} if "confusion" in results else {}
        return TaskPart("language", test.languages, pictures)


def _write(folder: Path, backend: Stored, fingerprint: str) -> None:
    if backend.model:
        write_array(folder / "mean.vec", backend.model.mean)
        write_array(folder / "languages.mat", backend.model.weights)
    backend.record.write(folder)
    languages = backend.model.languages if backend.model else []
    card = {"kind": backend.kind, "languages": languages, "model": fingerprint, "trained_on": backend.trained_on}
    write_json(folder / CARD, {"version": VERSION, **card})


def _read(folder: Path, vectors: Vectors) -> Stored:
    card = read_versioned(folder / CARD, VERSION)
    require("languages" in card, f"{folder} is not a back end for languages")
    check_same_model(card["model"], vectors.made_by.fingerprint)
    if not card["languages"]:
        return Stored(card["kind"], None, None)
    dim = vectors.matrix.shape[1]
    weights = read_array(folder / "languages.mat", len(card["languages"]), dim + 1)
    model = LanguageModel(card["languages"], read_array(folder / "mean.vec", dim), weights)
    return Stored(card["kind"], model, card.get("trained_on"), TrainingRecord.read(folder))


def _is_cross_validated(backend: Stored, request: Request) -> bool:
    return backend.trained_on == request.test_key and request.test.languages is not None


def _log_likelihoods(backend: Stored, request: Request) -> tuple[Array, str]:
    """(utterances, languages), and the protocol. On its own training vectors, a back end is cross-validated."""
    test = request.test
    if backend.model is None:
        raise VoxstageError("the back end had fewer than two languages to train on")
    if test.languages is None or not _is_cross_validated(backend, request):
        return backend.model.log_likelihoods(test.matrix), "every utterance of --data"
    scores = cross_validate(backend.kind, test.matrix, test.languages, test.speakers)
    return scores, f"--data, cross-validated with {'speakers' if test.is_labelled else 'utterances'} left out"


def _write_scores(folder: Path, utts: list[str], languages: list[str], scores: Array) -> None:
    write_table(folder / "predictions", dict(zip(utts, np.array(languages)[scores.argmax(1)], strict=True)))
    rows = zip(utts, detection_llrs(scores).tolist(), strict=True)
    lines = (f"{name} {utt} {llr:.7g}" for utt, llrs in rows for name, llr in zip(languages, llrs, strict=True))
    write_lines(folder / "scores", lines)


def _headline(system: System) -> str:
    line = f"{system.protocol.trials} predictions"
    if isinstance(system.figures, LanguageFigures):
        line = f"{system.backend}: {100 * system.figures.accuracy:.1f} % right"
        if system.figures.cavg is not None:
            line += f", Cavg {system.figures.cavg:.3f}"
        line += f" on {system.protocol.description}"
    if system.protocol.skipped_trials:
        line += f", {system.protocol.skipped_trials} utterances skipped"
    return line
