"""Enrolments that contradict what a store already holds."""

import numpy as np

from voxstage.arrays import Array
from voxstage.enrolment.calibration import Calibration
from voxstage.enrolment.decisions import Decider, Gallery
from voxstage.speech.conditions import Conditions

IMPOSTOR_SHARE = 0.01  # a score that more impostors than this reach does not show that two clips are of one person
UNCONDITIONED_SHARE = 0.1  # the same, where the calibration does not say how low one person's own scores go
RIVAL_MARGIN = 0.2  # in cosine, by which another person must fit a clip better than the one who is named
SAME_AUDIO = 0.9999  # a cosine that only a copy reaches
NEAR_COPY, SAME_CONDITIONS = 0.99, 0.01  # at another volume it reaches less, but measures the same to within this share


def copy_in(others: Gallery, unit: Array, conditions: Conditions) -> str | None:
    """Whose clip this one is a copy of, if anyone's."""
    measures_alike = np.isclose(others.conditions, conditions, rtol=SAME_CONDITIONS).all(1)
    copies = np.flatnonzero(others.vectors @ unit >= np.where(measures_alike, NEAR_COPY, SAME_AUDIO))
    return others.names[np.searchsorted(others.firsts, copies[0], side="right") - 1] if len(copies) else None


def rival_in(others: Gallery, own: Gallery, unit: Array) -> str | None:
    """Whom a clip sounds far more like than the one person in `own`, if anyone. It needs no calibration."""
    scores = others.scores(unit, "mean")
    is_rival = scores.max() >= own.scores(unit, "mean")[0] + RIVAL_MARGIN
    return others.names[int(scores.argmax())] if is_rival else None


def doubt(
    own: Gallery, unit: Array, conditions: Conditions, calibration: Calibration | None, floor: float
) -> str | None:
    """Why a clip is not of the one person in `own`, if it is not.

    With a calibration, it must score as impostors do, and lower than one person's clips nearly ever do.
    Without, it must score below the model's own `floor`.
    """
    score = float(own.scores(unit, "mean")[0])
    bar = floor
    if calibration:
        share = IMPOSTOR_SHARE if calibration.knows_conditions else UNCONDITIONED_SHARE
        threshold = Decider(own, calibration, "mean", share).decide(unit, conditions).threshold
        if threshold is None:
            return None
        enrolled = int(np.bitwise_or.reduce(calibration.match(own.conditions)))
        bar = min(threshold, calibration.lowest_target(enrolled, int(calibration.match(np.array([conditions]))[0])))
    if score >= bar:
        return None
    return f"does not sound like the other clips of {own.names[0]}: it scores {score:.2f}, which is below {bar:.2f}"
