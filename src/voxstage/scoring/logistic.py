"""Logistic regression with all classes weighted equally."""

import warnings
from typing import Any

from voxstage.arrays import Array


def fit_balanced(inputs: Array, labels: Array, *, inverse_penalty: float, **options: Any) -> tuple[Array, Array]:
    """The (classes, dim) weights and the (classes,) biases; for two classes, one row."""
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        # scikit-learn 1.10 has another name for C, which earlier versions lack. pyproject.toml stops before C goes.
        warnings.filterwarnings("ignore", "'C' was deprecated", FutureWarning)
        model = LogisticRegression(C=inverse_penalty, class_weight="balanced", **options).fit(inputs, labels)
    return model.coef_, model.intercept_
