"""Multiclass logistic regression with several components a class: the back end of Kaldi's language recipes."""

import heapq
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import require
from voxstage.kaldi.models import LogisticRegression

SPLIT_NOISE = 1e-5


@dataclass(frozen=True)
class LogisticOptions:
    """Those of `logistic-regression-train`, with its defaults."""

    WITHOUT_EFFECT: ClassVar = ("binary", "verbose", "print_args")

    max_steps: int = 20  # of L-BFGS
    normalizer: float = 0.0025  # the weight of the L2 penalty, which covers the biases too
    mix_up: int = 0  # components in all
    power: float = 0.15  # a class gets components in proportion to its count to this power

    def __post_init__(self) -> None:
        require(self.max_steps > 0, "--max-steps must be above 0")
        require(self.normalizer >= 0, "--normalizer must not be negative")


def log_posteriors(model: LogisticRegression, vectors: Array) -> Array:
    """(vectors, classes)."""
    from scipy.special import log_softmax

    shares = log_softmax(vectors @ model.weights[:, :-1].T + model.weights[:, -1], axis=1)
    members = (model.classes == number for number in range(model.classes.max() + 1))
    return np.column_stack([np.logaddexp.reduce(shares[:, own], axis=1) for own in members])


def with_scaled_priors(model: LogisticRegression, scales: Array) -> LogisticRegression:
    weights = model.weights.copy()
    with np.errstate(divide="ignore"):  # a class with the scale 0 is never chosen
        weights[:, -1] += np.log(scales)[model.classes]
    return LogisticRegression(weights, model.classes)


def fit_logistic(vectors: Array, labels: Array, options: LogisticOptions) -> LogisticRegression:
    """`labels` has every number from 0 to its highest."""
    inputs = np.column_stack([vectors, np.ones(len(vectors))])
    counts = np.bincount(labels)
    model = LogisticRegression(np.zeros((len(counts), inputs.shape[1])), np.arange(len(counts)))
    model = _optimised(model, inputs, labels, options)
    if options.mix_up <= len(counts):
        return model
    added = np.repeat(model.classes, _components(counts, options) - 1)
    noise = np.random.default_rng(0).normal(0, SPLIT_NOISE, (len(added), inputs.shape[1]))
    split = LogisticRegression(
        np.vstack([model.weights, model.weights[added] + noise]), np.append(model.classes, added)
    )
    return _optimised(split, inputs, labels, options)


def _components(counts: Array, options: LogisticOptions) -> Array:
    """Each further one goes to the class with the most weight a component, while it has examples to spare."""
    weights = counts**options.power
    components = np.ones(len(counts), int)
    queue = [(-weight, number) for number, weight in enumerate(weights)]
    heapq.heapify(queue)
    while queue and components.sum() < options.mix_up:
        number = heapq.heappop(queue)[1]
        if components[number] + 1 < counts[number]:
            components[number] += 1
            heapq.heappush(queue, (-weights[number] / components[number], number))
    return components


def _optimised(model: LogisticRegression, inputs: Array, labels: Array, options: LogisticOptions) -> LogisticRegression:
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    is_own = model.classes == labels[:, None]

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        shares = log_softmax(inputs @ flat.reshape(model.weights.shape).T, axis=1)
        own = np.where(is_own, shares, -np.inf)
        within_class = log_softmax(own, axis=1)
        likelihoods = own.max(1) - within_class.max(1)
        gradient = (np.exp(shares) - np.exp(within_class)).T @ inputs / len(inputs)
        return options.normalizer * (flat @ flat) / 2 - likelihoods.mean(), gradient.ravel() + options.normalizer * flat

    limits = {"maxiter": options.max_steps, "ftol": 0, "gtol": 1e-8}
    result = minimize(loss_and_gradient, model.weights.ravel(), jac=True, method="L-BFGS-B", options=limits)
    return LogisticRegression(result.x.reshape(model.weights.shape), model.classes)
