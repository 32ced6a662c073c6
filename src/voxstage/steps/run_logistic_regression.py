"""lid/run_logistic_regression.sh"""

from pathlib import Path
from typing import Annotated

import numpy as np

from voxstage.backups import files_under, install
from voxstage.errors import VoxstageError, some
from voxstage.kaldi.models import write_logistic_regression
from voxstage.pipeline.language_posteriors import (
    OUTPUT,
    POSTERIORS,
    ApplyLog,
    Languages,
    PriorScale,
    classify,
    error_rate,
    prior_scales,
    read_labels,
    read_languages,
    write_card,
    write_priors,
)
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.trained import drafted
from voxstage.pipeline.vector_folder import watch_vectors
from voxstage.scoring.means import normalise_length
from voxstage.scoring.mixture_logistic import LogisticOptions, fit_logistic, with_scaled_priors
from voxstage.scoring.vectors import Vectors, check_same_model


@recorded("model_dir", heavy=True, prints=True)
def run_logistic_regression(
    step: Step,
    *,
    train_dir: Annotated[Path, "a folder with the training data's vectors"] = Path("exp/ivectors_train"),
    test_dir: Annotated[Path, "a folder with the test data's vectors"] = Path("exp/ivectors_lre07"),
    model_dir: Annotated[Path, "where the models and priors.vec go"] = Path("exp/ivectors_train"),
    train_utt2lang: Annotated[Path, "the training data's languages"] = Path("data/train_lr/utt2lang"),
    test_utt2lang: Annotated[
        str, "the test data's languages; if the word is empty, all are taken to be as frequent"
    ] = "data/lre07/utt2lang",
    languages: Languages = Path("local/general_lr_closed_set_langs.txt"),
    prior_scale: PriorScale = 1.0,
    apply_log: ApplyLog = True,
    conf: Annotated[Path, "Kaldi's options for logistic regression"] = Path("conf/logistic-regression.conf"),
) -> str:
    """Train a logistic regression on languages, and write `posteriors` and `output` beside both sets of vectors."""
    options = step.read_options(conf, LogisticOptions())
    for path in [languages, train_utt2lang, *([Path(test_utt2lang)] if test_utt2lang else [])]:
        step.reads(path)
        step.recheck |= not path.is_file()  # a pipe
    for folder in (train_dir, test_dir):
        watch_vectors(step, folder)
    names = read_languages(languages)
    train, test = Vectors.read(train_dir), Vectors.read(test_dir)
    check_same_model(train.made_by.fingerprint, test.made_by.fingerprint)
    train_labels = read_labels(train_utt2lang)
    test_labels = read_labels(Path(test_utt2lang)) if test_utt2lang else {}
    rows = [row for row, utt in enumerate(train.ids) if utt in train_labels]
    spoken = [train_labels[train.ids[row]] for row in rows]
    if unknown := set(spoken) - set(names):
        raise VoxstageError(f"{languages} lacks {some(sorted(unknown))}, which {train_utt2lang} has")
    scales = prior_scales(names, spoken, test_labels.values() if test_utt2lang else names, prior_scale)
    model = fit_logistic(normalise_length(train.matrix[rows]), np.array(list(map(names.index, spoken))), options)
    rebalanced = with_scaled_priors(model, scales)
    with drafted(step) as draft:
        write_logistic_regression(draft / "logistic_regression", model)
        write_logistic_regression(draft / "logistic_regression_rebalanced", rebalanced)
        write_card(draft, files_under(draft), train.made_by.fingerprint)
        write_priors(draft / "priors.vec", scales)
        written = files_under(draft)
        install(draft, model_dir, what="the logistic regression", whole=written)
    lines = [error_rate(classify(model, names, train, apply_log=apply_log), train_labels, "the training data")]
    chosen = classify(rebalanced, names, test, apply_log=apply_log)
    if test_labels:
        lines.append(error_rate(chosen, test_labels, "the test data"))
    step.wrote(
        *written, *(str(side.folder.absolute() / name) for side in (train, test) for name in (POSTERIORS, OUTPUT))
    )
    return "\n".join(lines)
