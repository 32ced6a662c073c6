"""EM for the total-variability model, with Kaldi's updates: loadings, covariances, then minimum divergence."""

from collections.abc import Iterable, Iterator

import numpy as np

from voxstage.arrays import Array, batches
from voxstage.extractors.ivector.alignment import BATCH_FRAMES, Posteriors
from voxstage.extractors.ivector.engine import Engine, Tensor
from voxstage.extractors.ivector.subspace import Batch, Statistics, Subspace, Triangle, statistics
from voxstage.extractors.ivector.weights import WeightModel
from voxstage.kaldi.models import FullGmm, TotalVariability
from voxstage.training.ubm import MAX_CONDITION, Totals, add_moments

PRIOR_OFFSET = 100.0
MIN_COUNT = 100  # as in Kaldi
VARIANCE_FLOOR = 0.1  # times the average covariance
MIN_WEIGHT_SHARE = 1e-6  # of an even one, at the start
BATCH_BYTES = 1e9
COLUMNS = 1920  # of the scatter at a time


def initial_model(ubm: FullGmm, dim: int, *, use_weights: bool = False) -> TotalVariability:
    """Random loadings, in proportion to each Gaussian's spread. The first column carries the means."""
    count, features = ubm.means.shape
    loadings = np.random.default_rng(0).standard_normal((count, features, dim), np.float32)
    spreads = np.linalg.cholesky(np.linalg.inv(ubm.precisions)) * (0.1 / np.sqrt(dim))
    for loading, spread in zip(loadings, spreads.astype(np.float32), strict=True):
        loading[:] = spread @ loading
    loadings[:, :, 0] = ubm.means / PRIOR_OFFSET
    weights = ubm.weights
    if use_weights:
        weights = np.zeros((count, dim))
        weights[:, 0] = np.log(np.maximum(count * ubm.weights, MIN_WEIGHT_SHARE)) / PRIOR_OFFSET
    return TotalVariability(weights, loadings, ubm.precisions, PRIOR_OFFSET)


def empty_totals(count: int, features: int, dim: int) -> Totals:
    """With w the i-vector less its prior mean, and sums over utterances:"""
    return {
        "scatter": np.zeros((count, Triangle(dim).size), np.float32),  # N_c E[w w']
        "weighted": np.zeros((count, dim)),  # N_c E[w]
        "cross": np.zeros((count, features, dim), np.float32),  # F_c E[w]'
        "moments": np.zeros((count, features + 1, features + 1)),  # of the frames
        "prior_scatter": np.zeros(Triangle(dim).size),  # E[w w']
        "prior_sum": np.zeros(dim),  # E[w]
        "utterances": np.zeros(()),
    }


def empty_weight_totals(count: int, dim: int) -> Totals:
    """Where the weights depend on the i-vector, with the slope s_c and the curvature h_c of their log-likelihood:"""
    return {
        "weight_scatter": np.zeros((count, Triangle(dim).size), np.float32),  # h_c E[w w']
        "weight_first": np.zeros((count, dim)),  # h_c E[w]
        "weight_curvature": np.zeros(count),  # h_c
        "weight_gradient": np.zeros((count, dim)),  # E[s_c w]
        "weight_slope": np.zeros(count),  # s_c
    }


def accumulate(subspace: Subspace, aligned: Iterable[tuple[Array, Posteriors]], totals: Totals) -> None:
    """The E-step."""

    def first_order() -> Iterator[Statistics]:
        for group in batches(aligned, BATCH_FRAMES, lambda pair: len(pair[0])):
            add_moments(totals["moments"], group)
            yield from (statistics(*pair) for pair in group)

    for batch in subspace.batches(first_order(), BATCH_BYTES):
        _accumulate_batch(subspace, batch, totals)


def _accumulate_batch(subspace: Subspace, batch: Batch, totals: Totals) -> None:
    engine = subspace.engine
    means, packed = subspace.linear_terms(batch), subspace.quadratic_terms(batch)
    for rows, precisions in subspace.systems(batch, means, packed):
        means[rows], scatter = engine.solve_and_invert(precisions, means[rows])
        if subspace.weights:
            _add_weight_gradient(subspace.weights, batch.counts[rows], means[rows], scatter, totals)
        scatter += means[rows, :, None] * means[rows, None, :]
        subspace.triangle.pack(scatter, packed[rows])  # each precision gives way to E[w w']
    _add_product(engine, batch.counts.T, packed, totals["scatter"])
    if subspace.weights:
        curvature = subspace.weights.expansion(batch.counts, means).curvature
        _add_product(engine, curvature.T, packed, totals["weight_scatter"])
        totals["weight_first"] += engine.get(curvature.T @ means)
        totals["weight_curvature"] += engine.get(curvature.sum(0))
    for gaussian, span in batch.spans:
        totals["cross"][gaussian] += engine.get(batch.sums[span].T @ means[batch.owners[span]])
    totals["weighted"] += engine.get(batch.counts.T @ means)
    totals["prior_scatter"] += engine.get(packed.sum(0))
    totals["prior_sum"] += engine.get(means.sum(0))
    totals["utterances"] += len(means)


def _add_product(engine: Engine, counts: Tensor, packed: Tensor, total: Array) -> None:
    multiply, room = engine.multiplier(counts, packed.shape[1]), engine.empty(len(counts), COLUMNS)
    for first in range(0, packed.shape[1], COLUMNS):
        table = packed[:, first : first + COLUMNS]
        multiply(table, product := room[:, : table.shape[1]])
        total[:, first : first + COLUMNS] += engine.get(product)


def _add_weight_gradient(
    weights: WeightModel, counts: Tensor, means: Tensor, covariances: Tensor, totals: Totals
) -> None:
    """Kaldi draws samples of w for this expectation. Here it is taken to first order, by Stein's lemma."""
    engine = weights.engine
    expansion = weights.expansion(counts, means)
    gradient = expansion.slope.T @ means
    for expected, upper in zip(expansion.expected, covariances, strict=True):
        covariance = engine.xp.triu(upper) + engine.xp.triu(upper, 1).T
        centred = weights.loadings - expected @ weights.loadings / expected.sum()
        gradient -= (expected[:, None] * centred) @ covariance
    totals["weight_gradient"] += engine.get(gradient)
    totals["weight_slope"] += engine.get(expansion.slope.sum(0))


def _regression(triangle: Triangle, scatter: Array, first: Array, count: float, offset: float, cross: Array) -> Array:
    """`cross @ inv(S)` in float64, where S is the scatter of w + offset * e0, from the sums for w."""
    from scipy.linalg import cho_factor, cho_solve

    matrix = triangle.unpack(scatter[None], np.zeros((1, triangle.dim, triangle.dim)))[0]
    matrix[0] += offset * first
    matrix[0, 0] += offset * first[0] + offset**2 * count
    factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return np.asarray(cho_solve(factor, cross.T, check_finite=False).T)


def _updated_weights(model: TotalVariability, totals: Totals, triangle: Triangle) -> Array:
    """One Newton step for each Gaussian."""
    gradients = totals["weight_gradient"].copy()
    gradients[:, 0] += model.prior_offset * totals["weight_slope"]
    weights = model.weights.astype(np.float64)
    for gaussian in np.flatnonzero(totals["weight_curvature"] >= 1):
        scatter, first, count = (totals[f"weight_{name}"][gaussian] for name in ("scatter", "first", "curvature"))
        weights[gaussian] += _regression(triangle, scatter, first, count, model.prior_offset, gradients[gaussian])
    return weights


def update(model: TotalVariability, totals: Totals) -> TotalVariability:
    """The M-step. It works in `model.loadings`. A Gaussian with less than MIN_COUNT frames keeps its loadings."""
    offset, dim = model.prior_offset, model.loadings.shape[2]
    triangle = Triangle(dim)
    counts = totals["moments"][:, -1, -1]
    enough = counts >= MIN_COUNT
    residuals = np.zeros_like(model.precisions)
    for gaussian in np.flatnonzero(enough):
        cross = totals["cross"][gaussian].astype(np.float64)
        cross[:, 0] += offset * totals["moments"][gaussian, -1, :-1]
        scatter, first = totals["scatter"][gaussian], totals["weighted"][gaussian]
        model.loadings[gaussian] = loading = _regression(triangle, scatter, first, counts[gaussian], offset, cross)
        residuals[gaussian] = totals["moments"][gaussian, :-1, :-1] - loading @ cross.T
    precisions = model.precisions.copy()
    if enough.any():
        precisions[enough] = _floored_precisions(residuals[enough], counts[enough])
    basis, offset = _minimum_divergence(totals, triangle, offset)
    weights = _updated_weights(model, totals, triangle) @ basis if model.weights.ndim == 2 else model.weights
    basis = basis.astype(np.float32)
    for start in range(0, len(counts), 64):
        block = model.loadings[start : start + 64].reshape(-1, dim)
        block[:] = block @ basis
    return TotalVariability(weights, model.loadings, precisions, offset)


def _floored_precisions(residuals: Array, counts: Array) -> Array:
    residuals = (residuals + residuals.mT) / 2
    floor, axes = np.linalg.eigh(VARIANCE_FLOOR * residuals.sum(0) / counts.sum())
    whitener = (axes / np.sqrt(np.maximum(floor, floor[-1] / MAX_CONDITION))).T
    values, vectors = np.linalg.eigh(whitener @ (residuals / counts[:, None, None]) @ whitener.T)
    vectors = whitener.T @ vectors
    return (vectors / np.maximum(values, 1)[:, None]) @ vectors.mT


def _minimum_divergence(totals: Totals, triangle: Triangle, offset: float) -> tuple[Array, float]:
    """The change of basis that gives the training i-vectors unit covariance and a mean along the first axis."""
    scatter = np.triu(triangle.unpack(totals["prior_scatter"][None], np.zeros((1, triangle.dim, triangle.dim)))[0])
    mean = totals["prior_sum"] / totals["utterances"]
    values, vectors = np.linalg.eigh((scatter + np.triu(scatter, 1).T) / totals["utterances"] - np.outer(mean, mean))
    scales = np.sqrt(np.maximum(values, 1e-7))
    mean[0] += offset
    # The symmetric root, because eigenvectors are fixed only up to sign and, for close values, rotation.
    whitened = vectors @ (vectors.T @ mean / scales)
    length = float(np.linalg.norm(whitened))
    # A Householder reflection takes the mean to -e0; turning that axis round takes it to e0.
    mirror = whitened / length + np.eye(triangle.dim)[0]
    rotation = np.eye(triangle.dim) - 2 * np.outer(mirror, mirror) / (mirror @ mirror)
    rotation[:, 0] *= -1
    return (vectors * scales) @ vectors.T @ rotation, length
