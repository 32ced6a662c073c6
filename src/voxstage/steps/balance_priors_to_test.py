"""lid/balance_priors_to_test.pl"""

from pathlib import Path
from typing import Annotated

from voxstage.pipeline.language_posteriors import (
    Languages,
    PriorScale,
    prior_scales,
    read_labels,
    read_languages,
    write_priors,
)


def balance_priors_to_test(
    train_utt2lang: Annotated[Path, "the training data's languages"],
    test_utt2lang: Annotated[Path, "the test data's languages"],
    languages: Languages,
    scale: PriorScale,
    priors: Annotated[Path, "the vector to write"],
) -> None:
    """Write the factors that move a logistic regression's priors from the training data's to the test data's."""
    train, test = read_labels(train_utt2lang), read_labels(test_utt2lang)
    write_priors(priors, prior_scales(read_languages(languages), train.values(), test.values(), scale))
