"""The detection curve of a list of scores, and the figures that follow from it alone."""

from typing import NamedTuple, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.scoring.costs import Cost


class Curve(NamedTuple):
    """Error rates if scores from `thresholds[i]` up are accepted. The last point accepts nothing."""

    thresholds: Array
    misses: Array
    false_alarms: Array

    @classmethod
    def from_weights(cls, thresholds: Array, targets: Array, others: Array) -> Self:
        """From the weight of each kind of trial at each threshold."""
        is_used = targets + others > 0
        thresholds, targets, others = thresholds[is_used], targets[is_used], others[is_used]
        misses, rejected = (np.concatenate([[0], np.cumsum(weights)]) / weights.sum() for weights in (targets, others))
        return cls(thresholds, misses, np.maximum(1 - rejected, 0))

    def eer(self) -> float:
        """Where the rates cross, on the straight line between the two nearest points."""
        return float(np.interp(0, self.misses - self.false_alarms, self.misses))

    def eer_threshold(self) -> float:
        point = int(np.searchsorted(self.misses - self.false_alarms, 0))
        return float(self.thresholds[min(point, len(self.thresholds) - 1)])

    def min_dcf(self, cost: Cost) -> float:
        """The lowest normalised detection cost."""
        return float(self._costs(cost).min())

    def min_dcf_threshold(self, cost: Cost) -> float:
        return float(np.append(self.thresholds, np.inf)[self._costs(cost).argmin()])

    def _costs(self, cost: Cost) -> Array:
        miss, false_alarm = cost.weights
        return miss * self.misses + false_alarm * self.false_alarms

    def min_cllr(self) -> float:
        """Cllr after the best order-keeping calibration, by pool-adjacent-violators (Brümmer and du Preez, 2006)."""
        from scipy.optimize import isotonic_regression

        is_corner = np.ones(len(self.misses), bool)  # the convex hull has no other points
        is_corner[1:-1] = (self.misses[2:] > self.misses[1:-1]) & (self.false_alarms[:-2] > self.false_alarms[1:-1])
        targets = np.diff(self.misses[is_corner])
        weights = targets - np.diff(self.false_alarms[is_corner])
        targets, weights = targets[weights > 0], weights[weights > 0]
        pools = isotonic_regression(targets / weights, weights=weights)
        posteriors = pools.x[pools.blocks[:-1]]
        is_mixed = (posteriors > 0) & (posteriors < 1)
        mixed = posteriors[is_mixed]
        entropies = -mixed * np.log2(mixed) - (1 - mixed) * np.log2(1 - mixed)
        return float(pools.weights[is_mixed] @ entropies / 2)


def is_rising(scores: Array) -> bool:
    return bool((scores[1:] >= scores[:-1]).all())


def detection_curve(scores: Array, is_target: Array) -> Curve:
    if not is_rising(scores):
        order = np.argsort(scores)
        scores, is_target = scores[order], is_target[order]
    below = np.flatnonzero(np.concatenate([[True], scores[1:] != scores[:-1], [True]]))  # trials, at each threshold
    targets = np.append(0, np.cumsum(is_target))[below]
    others = below - targets
    return Curve(scores[below[:-1]], targets / targets[-1], 1 - others / others[-1])
