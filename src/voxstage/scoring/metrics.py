"""EER, detection costs and Cllr, with intervals from resampling speakers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.scoring.intervals import RESAMPLES, interval

P_TARGET = 0.01  # with unit costs, as in the VoxCeleb evaluations
BAYES_THRESHOLD = float(np.log((1 - P_TARGET) / P_TARGET))
MIN_SPEAKERS = 4  # for an interval
BINS = 2000


class Curve(NamedTuple):
    """Error rates if scores from `thresholds[i]` up are accepted. The last point accepts nothing."""

    thresholds: Array
    misses: Array
    false_alarms: Array

    def eer(self) -> float:
        """Where the rates cross, on the straight line between the two nearest points."""
        return float(np.interp(0, self.misses - self.false_alarms, self.misses))

    def eer_threshold(self) -> float:
        return float(
            self.thresholds[min(int(np.searchsorted(self.misses - self.false_alarms, 0)), len(self.thresholds) - 1)]
        )

    def min_dcf(self) -> float:
        return float((self.misses + self.false_alarms * (1 - P_TARGET) / P_TARGET).min())


@dataclass(frozen=True)
class DetectionFigures:
    """Rates are fractions. The actual DCF and Cllr are None without calibration."""

    eer: float
    min_dcf: float
    act_dcf: float | None
    cllr: float | None
    eer_threshold: float
    intervals: dict[str, list[float]]  # by the name of the figure


def _curve(thresholds: Array, targets: Array, others: Array) -> Curve:
    """From the weight of each kind of trial at each threshold."""
    misses, rejected = (np.concatenate([[0], np.cumsum(weights)]) / weights.sum() for weights in (targets, others))
    return Curve(thresholds, misses, np.maximum(1 - rejected, 0))


def detection_curve(scores: Array, is_target: Array) -> Curve:
    thresholds, place = np.unique(scores, return_inverse=True)
    return _curve(thresholds, np.bincount(place, is_target), np.bincount(place, ~is_target))


def _costs(llrs: Array, is_target: Array) -> dict[str, Array]:
    """Each trial's cost. A figure is the mean over targets plus the mean over non-targets."""
    wrong = (llrs >= BAYES_THRESHOLD) != is_target
    return {
        "act_dcf": wrong * np.where(is_target, 1, (1 - P_TARGET) / P_TARGET),
        "cllr": np.logaddexp(0, np.where(is_target, -llrs, llrs)) / (2 * np.log(2)),
    }


def measure(
    curve: Curve, scores: Array, is_target: Array, speakers: Array, llrs: Array | None, utterances: int
) -> DetectionFigures:
    """`curve` is that of these scores. `speakers` is (trials, 2) integers. `utterances` are those of the targets."""
    costs = {} if llrs is None else _costs(llrs, is_target)
    figures = {"eer": curve.eer(), "min_dcf": curve.min_dcf()}
    figures |= {name: float(cost[is_target].mean() + cost[~is_target].mean()) for name, cost in costs.items()}
    independent = int(min(utterances, is_target.sum(), (~is_target).sum()))
    intervals = {
        name: interval(figures[name], values, 0 if name == "cllr" else independent)
        for name, values in _resampled(scores, is_target, speakers, costs).items()
    }
    return DetectionFigures(
        eer=figures["eer"],
        min_dcf=figures["min_dcf"],
        act_dcf=figures.get("act_dcf"),
        cllr=figures.get("cllr"),
        eer_threshold=curve.eer_threshold(),
        intervals=intervals,
    )


def _resampled(scores: Array, is_target: Array, speakers: Array, costs: dict[str, Array]) -> dict[str, list[float]]:
    """Speakers are drawn with replacement, and a trial counts as often as its speakers were drawn."""
    from scipy.sparse import coo_array

    ids, index = np.unique(speakers, return_inverse=True)
    if len(ids) < MIN_SPEAKERS:
        return {}
    index = index.reshape(-1, 2).astype(np.int64)
    codes, pair = np.unique(index[:, 0] * len(ids) + index[:, 1], return_inverse=True)
    first, second = np.divmod(codes, len(ids))
    # The figures turn only at target scores, so trials are counted by bins between those, and by speaker pair.
    # The bins grow from one target each at the lowest scores, where the few errors of a good system are.
    ranked = np.sort(scores[is_target])
    edges = np.unique(ranked[np.geomspace(1, len(ranked), BINS).round().astype(int) - 1])
    bins = np.searchsorted(edges, scores, side="right")
    kinds = (is_target, ~is_target)
    tables = [
        coo_array((np.ones(kind.sum()), (bins[kind], pair[kind])), (len(edges) + 1, len(codes))).tocsr()
        for kind in kinds
    ]
    sums = {name: [np.bincount(pair, cost * kind) for kind in kinds] for name, cost in costs.items()}
    samples: dict[str, list[float]] = {}
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        drawn = np.bincount(rng.integers(len(ids), size=len(ids)), minlength=len(ids)).astype(np.float64)
        weights = drawn[first] * np.where(first == second, 1, drawn[second])
        targets, others = (table @ weights for table in tables)
        if targets.any() and others.any():
            curve = _curve(edges, targets, others)
            figures = {name: a @ weights / targets.sum() + b @ weights / others.sum() for name, (a, b) in sums.items()}
            for name, value in ({"eer": curve.eer(), "min_dcf": curve.min_dcf()} | figures).items():
                samples.setdefault(name, []).append(value)
    return samples
