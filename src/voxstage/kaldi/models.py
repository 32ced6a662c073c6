"""Kaldi's model files: `final.dubm`, `final.ubm`, `final.ie`, `plda`, logistic regressions, vectors and matrices.

Binary and text are read; binary is written. C is the number of Gaussians, D the feature dimension and R the
i-vector dimension.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxstage.arrays import Array
from voxstage.files import atomic
from voxstage.kaldi.objects import Reader, Writer

LOG_2PI = float(np.log(2 * np.pi))


@dataclass(frozen=True)
class DiagGmm:
    weights: Array  # (C,)
    means: Array  # (C, D)
    variances: Array  # (C, D)

    def constants(self) -> Array:
        """(C,) the log-likelihood of the zero vector, weight included: Kaldi's gconsts."""
        terms = LOG_2PI + np.log(self.variances) + self.means**2 / self.variances
        return np.log(self.weights) - 0.5 * terms.sum(1)

    def to_full(self) -> "FullGmm":
        return FullGmm(self.weights, self.means, np.eye(self.means.shape[1]) / self.variances[:, None, :])


@dataclass(frozen=True)
class FullGmm:
    weights: Array  # (C,)
    means: Array  # (C, D)
    precisions: Array  # (C, D, D)

    def to_diagonal(self) -> DiagGmm:
        return DiagGmm(self.weights, self.means, np.linalg.inv(self.precisions).diagonal(0, 1, 2).copy())


@dataclass(frozen=True)
class TotalVariability:
    """Gaussian c of an utterance has the mean `loadings[c] @ w`, with the prior w ~ N(prior_offset * e0, I)."""

    weights: Array  # (C,); or (C, R) if they depend on the i-vector, as softmax(weights @ w)
    loadings: Array  # (C, D, R), float32
    precisions: Array  # (C, D, D)
    prior_offset: float


@dataclass(frozen=True)
class Plda:
    """`transform @ (x - mean)` has unit covariance within a class and `diag(psi)` between classes."""

    mean: Array
    transform: Array
    psi: Array


@dataclass(frozen=True)
class LogisticRegression:
    """A class's posterior is the sum of its components' shares of one softmax."""

    weights: Array  # (components, dim + 1), with the bias last
    classes: Array  # (components,) numbers from 0


@contextmanager
def _reading(path: Path) -> Iterator[Reader]:
    with path.open("rb") as stream:
        reader = Reader(stream, str(path))
        try:
            yield reader
        except np.linalg.LinAlgError:
            raise reader.error("a covariance is not positive definite (damaged?)") from None


def _shaped(reader: Reader, *shape: int | None) -> Array:
    """The next array, which must be finite and of this shape; None stands for any length."""
    values = reader.array()
    fits = values.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, values.shape, strict=True))
    if not (fits and values.size and np.isfinite(values).all()):
        raise reader.error(f"an array of shape {values.shape} is not finite or does not fit the rest (damaged?)")
    return values


def _gmm_start(reader: Reader, kind: str, means_token: str) -> tuple[Array, Array]:
    reader.expect(f"<{kind}>", f"<{kind}Begin>")
    if reader.expect("<GCONSTS>", "<WEIGHTS>") == "<GCONSTS>":
        reader.array()
        reader.expect("<WEIGHTS>")
    weights = np.maximum(_shaped(reader, None).astype(np.float64), 1e-300)
    reader.expect(means_token)
    return weights, _shaped(reader, len(weights), None).astype(np.float64)


def _precisions(reader: Reader, count: int, dim: int) -> Array:
    if count * dim * (dim + 1) > reader.size:
        raise reader.error("the file ends too soon (truncated?)")
    precisions = np.empty((count, dim, dim))
    for precision in precisions:
        precision[:] = reader.symmetric(dim)
        if not np.isfinite(np.linalg.cholesky(precision)).all():
            raise np.linalg.LinAlgError
    return precisions


def read_diag_gmm(path: Path) -> DiagGmm:
    with _reading(path) as reader:
        weights, scaled_means = _gmm_start(reader, "DiagGMM", "<MEANS_INVVARS>")
        reader.expect("<INV_VARS>")
        precisions = _shaped(reader, *scaled_means.shape).astype(np.float64)
        if precisions.min() <= 0:
            raise np.linalg.LinAlgError
        reader.expect("</DiagGMM>", "<DiagGMMEnd>")
    return DiagGmm(weights, scaled_means / precisions, 1 / precisions)


def write_diag_gmm(path: Path, gmm: DiagGmm) -> None:
    parts = {
        "<GCONSTS>": gmm.constants(),
        "<WEIGHTS>": gmm.weights,
        "<MEANS_INVVARS>": gmm.means / gmm.variances,
        "<INV_VARS>": 1 / gmm.variances,
    }
    with atomic(path) as stream:
        writer = Writer(stream)
        writer.token("<DiagGMM>")
        for token, values in parts.items():
            writer.token(token)
            writer.array(values)
        writer.token("</DiagGMM>")


def read_full_gmm(path: Path) -> FullGmm:
    with _reading(path) as reader:
        weights, scaled_means = _gmm_start(reader, "FullGMM", "<MEANS_INVCOVARS>")
        reader.expect("<INV_COVARS>")
        precisions = _precisions(reader, *scaled_means.shape)
        reader.expect("</FullGMM>", "<FullGMMEnd>")
    return FullGmm(weights, np.linalg.solve(precisions, scaled_means[..., None])[..., 0], precisions)


def write_full_gmm(path: Path, gmm: FullGmm) -> None:
    scaled_means = (gmm.precisions @ gmm.means[..., None])[..., 0]
    spread = gmm.means.shape[1] * LOG_2PI - np.linalg.slogdet(gmm.precisions)[1] + (scaled_means * gmm.means).sum(1)
    parts = {
        "<GCONSTS>": np.log(gmm.weights) - 0.5 * spread,
        "<WEIGHTS>": gmm.weights,
        "<MEANS_INVCOVARS>": scaled_means,
    }
    with atomic(path) as stream:
        writer = Writer(stream)
        writer.token("<FullGMM>")
        for token, values in parts.items():
            writer.token(token)
            writer.array(values)
        writer.token("<INV_COVARS>")
        for precision in gmm.precisions:
            writer.symmetric(precision)
        writer.token("</FullGMM>")


def _extractor_start(reader: Reader) -> tuple[Array, Array]:
    """The weights and the first Gaussian's loadings."""
    reader.expect("<IvectorExtractor>")
    reader.expect("<w>")
    dependent = reader.array()
    reader.expect("<w_vec>")
    fixed = reader.array()
    weights = dependent if dependent.size else fixed
    reader.expect("<M>")
    if reader.integer() != len(weights):
        raise reader.error("the number of Gaussians differs from the number of weights (damaged?)")
    first = _shaped(reader, None, None)
    if weights.shape[1:] not in ((), first.shape[1:]) or not np.isfinite(weights).all():
        raise reader.error("the weights are not finite or do not fit the rest (damaged?)")
    if len(weights) * first.size > reader.size:
        raise reader.error("the file ends too soon (truncated?)")
    return weights, first


def read_extractor_shape(path: Path) -> tuple[int, int, int]:
    """(C, D, R), from the head of the file."""
    with _reading(path) as reader:
        weights, first = _extractor_start(reader)
    return len(weights), first.shape[0], first.shape[1]


def read_extractor(path: Path) -> TotalVariability:
    with _reading(path) as reader:
        weights, first = _extractor_start(reader)
        loadings = np.empty((len(weights), *first.shape), np.float32)
        loadings[0] = first
        for gaussian in range(1, len(weights)):
            loadings[gaussian] = _shaped(reader, *first.shape)
        reader.expect("<SigmaInv>")
        precisions = _precisions(reader, len(weights), len(first))
        reader.expect("<IvectorOffset>")
        offset = reader.real()
        reader.expect("</IvectorExtractor>")
    return TotalVariability(weights, loadings, precisions, offset)


def write_extractor(path: Path, model: TotalVariability) -> None:
    with atomic(path) as stream:
        writer = Writer(stream)
        writer.token("<IvectorExtractor>", "<w>")
        is_dependent = model.weights.ndim == 2
        writer.array(model.weights if is_dependent else np.zeros((0, 0)), "D")
        writer.token("<w_vec>")
        writer.array(np.zeros(0) if is_dependent else model.weights, "D")
        writer.token("<M>")
        writer.integer(len(model.weights))
        for loading in model.loadings:
            writer.array(loading, "D")
        writer.token("<SigmaInv>")
        for precision in model.precisions:
            writer.symmetric(precision, "D")
        writer.token("<IvectorOffset>")
        writer.double(model.prior_offset)
        writer.token("</IvectorExtractor>")


def read_plda(path: Path) -> Plda:
    with _reading(path) as reader:
        reader.expect("<Plda>")
        mean = _shaped(reader, None)
        model = Plda(mean, _shaped(reader, len(mean), len(mean)), _shaped(reader, len(mean)))
        reader.expect("</Plda>")
    return model


def write_plda(path: Path, model: Plda) -> None:
    with atomic(path) as stream:
        writer = Writer(stream)
        writer.token("<Plda>")
        for values in (model.mean, model.transform, model.psi):
            writer.array(values, "D")
        writer.token("</Plda>")


def read_logistic_regression(path: Path) -> LogisticRegression:
    with _reading(path) as reader:
        reader.expect("<LogisticRegression>")
        reader.expect("<weights>")
        weights = reader.array().astype(np.float64)  # a class with the prior 0 has the bias -inf
        reader.expect("<class>")
        classes = np.array(reader.integers())
        reader.expect("</LogisticRegression>")
        if (
            weights.ndim != 2
            or len(classes) != len(weights)
            or not (weights < np.inf).all()
            or min(classes, default=-1) < 0
        ):
            raise reader.error("the weights are not finite or do not fit the classes (damaged?)")
    return LogisticRegression(weights, classes)


def write_logistic_regression(path: Path, model: LogisticRegression) -> None:
    with atomic(path) as stream:
        writer = Writer(stream)
        writer.token("<LogisticRegression>", "<weights>")
        writer.array(model.weights)
        writer.token("<class>")
        writer.integers(model.classes)
        writer.token("</LogisticRegression>")


def read_array(path: Path, *shape: int | None) -> Array:
    """A file such as `mean.vec` or `transform.mat`. None in the shape stands for any length."""
    with _reading(path) as reader:
        return _shaped(reader, *shape).astype(np.float64)


def write_array(path: Path, values: Array) -> None:
    with atomic(path) as stream:
        Writer(stream).array(values)
