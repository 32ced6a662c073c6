"""lid/eval_logistic_regression.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.kaldi.models import read_logistic_regression
from voxstage.pipeline.language_posteriors import (
    CARD,
    OUTPUT,
    POSTERIORS,
    ApplyLog,
    Languages,
    classify,
    error_rate,
    read_labels,
    read_languages,
    trained_for,
)
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.vector_folder import watch_vectors
from voxstage.scoring.vectors import Vectors, check_same_model


@recorded("directory", prints=True)
def eval_logistic_regression(
    step: Step,
    model: Annotated[Path, "a logistic regression, ours or Kaldi's"],
    languages: Languages,
    directory: Annotated[Path, "a folder of vectors; with a utt2lang, the error rate is printed"],
    *,
    apply_log: ApplyLog = True,
) -> str:
    """Apply a trained logistic regression, into <directory>/posteriors and <directory>/output."""
    for path in (model, languages, model.with_name(CARD)):
        step.reads(path)
    watch_vectors(step, directory)
    vectors = Vectors.read(directory)
    check_same_model(trained_for(model), vectors.made_by.fingerprint)
    chosen = classify(read_logistic_regression(model), read_languages(languages), vectors, apply_log=apply_log)
    step.wrote(POSTERIORS, OUTPUT)
    return (
        error_rate(chosen, read_labels(directory / "utt2lang"), str(directory)) if vectors.languages is not None else ""
    )
