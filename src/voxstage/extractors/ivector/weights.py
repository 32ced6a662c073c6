"""Gaussian weights that depend on the i-vector: Kaldi's `--use-weights true`, which its LRE07 recipe sets.

The weights are softmax(W x), where x is the i-vector with its prior offset. Their likelihood is not Gaussian in x, so
it is replaced by a quadratic around the current estimate (Povey et al., The subspace Gaussian mixture model, 2011).
"""

from typing import NamedTuple

from voxstage.arrays import Array
from voxstage.extractors.ivector.engine import Engine, Tensor

MAX_ROUNDS, SMALL_CHANGE = 4, 0.1  # Kaldi's, on which its vectors depend


class Expansion(NamedTuple):
    """Each is (..., C)."""

    expected: Tensor  # the counts that the weights predict
    slope: Tensor
    curvature: Tensor


class WeightModel:
    def __init__(self, loadings: Array, prior_offset: float, engine: Engine) -> None:
        """`loadings` is W, of shape (C, R)."""
        self.engine = engine
        self.loadings = engine.put(loadings)
        self.prior_logits = engine.put(prior_offset * loadings[:, 0])

    def expansion(self, counts: Tensor, ivectors: Tensor) -> Expansion:
        """From (..., C) counts and (..., R) i-vectors less their offset."""
        xp = self.engine.xp
        logits = ivectors @ self.loadings.T + self.prior_logits
        weights = xp.exp(logits - xp.amax(logits, -1)[..., None])
        expected = weights * (counts.sum(-1) / weights.sum(-1))[..., None]
        return Expansion(expected, counts - expected, xp.maximum(counts, expected))

    def add_terms(self, counts: Tensor, precisions: Tensor, linear: Tensor) -> None:
        """To (n, R, R) precisions and (n, R) linear terms, whose solutions are then the i-vectors."""
        for own_counts, precision, own_linear in zip(counts, precisions, linear, strict=True):
            ivector = self._solved(precision, own_linear)
            for _ in range(MAX_ROUNDS):
                _, slope, curvature = self.expansion(own_counts, ivector)
                scaled = self.loadings * self.engine.xp.sqrt(curvature)[:, None]
                quadratic = scaled.T @ scaled
                terms = precision + quadratic, own_linear + slope @ self.loadings + quadratic @ ivector
                before, ivector = ivector, self._solved(*terms)
                if float(((ivector - before) ** 2).sum()) < SMALL_CHANGE**2:
                    break
            precision[:], own_linear[:] = terms

    def _solved(self, precision: Tensor, linear: Tensor) -> Tensor:
        return self.engine.solve(precision[None] + 0, linear[None])[0]  # on a copy, which it overwrites
