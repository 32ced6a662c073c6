"""Enrolments that contradict what a store already holds."""

import numpy as np

from voxstage.arrays import Array
from voxstage.enrolment.calibration import Calibration
from voxstage.enrolment.decisions import Decider, Gallery
from voxstage.speech.conditions import Conditions

IMPOSTOR_SHARE = 0.01  # a score that more impostors than this reach does not show that two clips are of one person
UNCONDITIONED_SHARE = 0.1  # the same, where the calibration does not say how low one person's own scores go
SAME_AUDIO = 0.9999  # a cosine that only a copy reaches


def copy_in(others: Gallery, unit: Array) -> str | None:
    """Whose clip this one is a copy of, if anyone's."""
    scores = others.scores(unit, "best")
    return others.names[int(scores.argmax())] if scores.max() >= SAME_AUDIO else None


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
