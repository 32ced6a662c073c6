"""From scores to log-likelihood ratios, with the two sides' durations as quality measures."""

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import VoxstageError
from voxstage.scoring.logistic import fit_balanced

SECONDS = (0.5, 60.0)  # outside this range, duration tells nothing more
MIN_TRIALS = 10


def _terms(scores: Array, seconds: Array) -> Array:
    """Score, log of the shorter duration, log of the longer, and 1. `seconds` is (trials, 2)."""
    return np.column_stack([scores, np.sort(np.log(np.clip(seconds, *SECONDS)), axis=1), np.ones(len(scores))])


def fit_calibration(scores: Array, seconds: Array, is_target: Array) -> list[float]:
    """Logistic regression with both kinds of trial weighted equally, so that its log odds are the ratio."""
    rarer = min(is_target.sum(), (~is_target).sum())
    if rarer < MIN_TRIALS:
        raise VoxstageError(f"calibration needs at least {MIN_TRIALS} target and {MIN_TRIALS} non-target trials")
    terms = _terms(scores, seconds)[:, :-1]
    # Durations keep their own scale: if they hardly vary, their weights must stay small.
    centre, scale = terms.mean(0), np.array([max(scores.std(), 1e-9), 1, 1])
    # The penalty keeps the slope finite when the trials happen to be separable.
    slopes, biases = fit_balanced(
        (terms - centre) / scale, is_target, inverse_penalty=10 * rarer / len(scores), max_iter=500, tol=1e-6
    )
    weights = slopes[0] / scale
    return [*map(float, weights), float(biases[0] - weights @ centre)]


def apply_calibration(weights: list[float], scores: Array, seconds: Array) -> Array:
    return _terms(scores, seconds) @ np.array(weights)
