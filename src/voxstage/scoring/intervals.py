"""95 % intervals that hold their figure and have a width, also where there are few errors or none."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 200
Z = 1.96


def wilson(rate: float, count: int) -> tuple[float, float]:
    """Wilson's score interval for a share of `count` independent events."""
    centre = rate + Z**2 / (2 * count)
    half = Z * np.sqrt(rate * (1 - rate) / count + Z**2 / (4 * count**2))
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + Z**2 / count), 0, 1)
    return float(low), float(high)


def interval(figure: float, resampled: Sequence[float], utterances: int = 0) -> list[float]:
    """The bootstrap's percentiles. For a rate, they are widened to what so many utterances can show at best.

    Resampling cannot draw an error that never happened, so by itself it is too narrow where errors are few.
    """
    ends = [figure, *np.quantile(resampled, [0.025, 0.975])]
    if utterances and figure <= 1:
        ends += wilson(figure, utterances)
    return [float(min(ends)), float(max(ends))]
