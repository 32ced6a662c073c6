"""The files of Kaldi's language recipes: the numbered languages, the priors, and the posteriors with their output."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import VoxstageError, counted, require, some
from voxstage.files import read_versioned, write_json, write_lines
from voxstage.kaldi import filters
from voxstage.kaldi.archives import encode, write_archive
from voxstage.kaldi.models import LogisticRegression
from voxstage.keys import content_digest
from voxstage.scoring.means import normalise_length
from voxstage.scoring.mixture_logistic import log_posteriors
from voxstage.scoring.vectors import Vectors

CARD, VERSION = "logistic_regression.json", 1
POSTERIORS, OUTPUT = "posteriors", "output"
Languages = Annotated[Path, "lines of a language and its number, from 0"]
ApplyLog = Annotated[bool, "write the logarithms of the posteriors"]
PriorScale = Annotated[float, "the power of each language's count in the test data over that in the training data"]


def read_languages(path: Path) -> list[str]:
    """In the order of their numbers."""
    numbers = filters.read_symbols(str(path))
    is_whole = sorted(numbers.values()) == list(range(len(numbers)))
    require(
        is_whole and len(numbers) > 1, f"{path} must number two or more languages from 0, without a gap or a repeat"
    )
    return sorted(numbers, key=numbers.__getitem__)


def read_labels(utt2lang: Path) -> dict[str, str]:
    """Without dialects. It may be a pipe."""
    rows = (line.check("<utt> <language>", 2, 2) for line in filters.read(str(utt2lang)))
    return {filters.as_key(utt): filters.without_dialect(filters.as_key(language)) for utt, language in rows}


def prior_scales(languages: list[str], train: Iterable[str], test: Iterable[str], power: float) -> Array:
    """From the language of each training utterance and of each test utterance."""
    train_counts, test_counts = Counter(train), Counter(test)
    require(power >= 0, "the prior scale must not be negative")
    if absent := [language for language in languages if not train_counts[language]]:
        raise VoxstageError(f"the training data has nothing in {some(absent)}")
    require(any(map(test_counts.get, languages)), f"the test data has none of the languages {some(languages)}")
    return np.array([(test_counts[language] / train_counts[language]) ** power for language in languages])


def write_priors(path: Path, scales: Array) -> None:
    write_lines(path, [encode(scales, text=True).decode().rstrip()])


def write_card(folder: Path, models: Iterable[str], fingerprint: str) -> None:
    """Kaldi's format has no room for the extractor that a model was trained for."""
    extractors = {content_digest(folder / name): fingerprint for name in models}
    write_json(folder / CARD, {"version": VERSION, "extractors": extractors})


def trained_for(model: Path) -> str:
    """The extractor's fingerprint; empty if it is not known."""
    card = model.with_name(CARD)
    return str(read_versioned(card, VERSION)["extractors"].get(content_digest(model), "")) if card.exists() else ""


def classify(model: LogisticRegression, languages: list[str], vectors: Vectors, *, apply_log: bool) -> dict[str, str]:
    """Write the posteriors and the output beside the vectors. Returns each one's likeliest language."""
    dim = model.weights.shape[1] - 1
    require(
        vectors.matrix.shape[1] == dim, f"the model takes vectors of {dim} dimensions, unlike those in {vectors.folder}"
    )
    require(model.classes.max() + 1 == len(languages), f"the model does not have {counted(len(languages), 'language')}")
    posteriors = log_posteriors(model, normalise_length(vectors.matrix))
    rows = (encode(row, text=True) for row in (posteriors if apply_log else np.exp(posteriors)))
    write_archive(vectors.folder / POSTERIORS, zip(vectors.ids, rows, strict=True))
    chosen = {utt: languages[number] for utt, number in zip(vectors.ids, posteriors.argmax(1), strict=True)}
    write_lines(vectors.folder / OUTPUT, (f"{utt} {language}" for utt, language in chosen.items()))
    return chosen


def error_rate(chosen: Mapping[str, str], labels: Mapping[str, str], what: str) -> str:
    """It starts as the line of Kaldi's `compute-wer` does, which scripts search for."""
    scored = [utt for utt in labels if utt in chosen]
    require(bool(scored), f"none of {what} has a label")
    errors = sum(chosen[utt] != labels[utt] for utt in scored)
    unscored = f"; {len(labels) - len(scored)} more have no vector" if len(scored) < len(labels) else ""
    return f"%WER {100 * errors / len(scored):.2f} [ {errors} / {len(scored)} ] on {what}{unscored}"
