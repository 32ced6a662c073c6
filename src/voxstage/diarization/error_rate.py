"""The diarization error rate as NIST's md-eval computes it, and the Jaccard error rate of the DIHARD challenges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.rttm import ANNOTATED_TYPES, NON_WORD, NOSCORE, WORD, Mark, Span, Turn

NON_WORD_REACH = 0.5  # seconds around a laugh or a cough that are not scored, unless a word or a boundary comes first


class Errors(NamedTuple):
    """The first four are in seconds. Where two people speak at once, both count."""

    speech: float = 0.0
    miss: float = 0.0
    false_alarm: float = 0.0
    confusion: float = 0.0
    speakers: float = 0.0  # of the reference
    jaccard: float = 0.0  # the sum of their Jaccard errors

    def rates(self) -> dict[str, float]:
        """Without reference speech, any false alarm counts as 100 %."""
        wrong = {"miss": self.miss, "false_alarm": self.false_alarm, "confusion": self.confusion}
        rates = {
            name: seconds / self.speech if self.speech else float(seconds > 0)
            for name, seconds in ({"der": sum(wrong.values())} | wrong).items()
        }
        return rates | {"jer": self.jaccard / self.speakers if self.speakers else rates["der"]}


def total(errors: Iterable[Errors]) -> Errors:
    return Errors(*map(float, np.sum([Errors(), *errors], axis=0)))


@dataclass(frozen=True)
class ChannelReference:
    """What a reference says of one channel."""

    turns: Sequence[Turn]
    marks: Sequence[Mark] = ()
    uem: Sequence[Span] | None = None

    def evaluated(self) -> Sequence[Span]:
        """Without a UEM, from the first event to the last."""
        if self.uem is not None:
            return self.uem
        events = [turn[:2] for turn in self.turns] + [mark[:2] for mark in self.marks if mark.kind in ANNOTATED_TYPES]
        return [(min(start for start, _ in events), max(end for _, end in events))] if events else []

    def marked(self, kind: str) -> list[Span]:
        return [(mark.start, mark.end) for mark in self.marks if mark.kind == kind and mark.end > mark.start]

    def around_non_words(self) -> list[Span]:
        sounds = self.marked(NON_WORD)
        if not sounds:
            return []
        words = np.reshape(self.marked(WORD), (-1, 2))
        bounds = np.array(
            [-np.inf, np.inf, *(time for turn in self.turns if turn.end > turn.start for time in turn[:2])]
        )
        zones = []
        for start, end in sounds:
            # A word that is under way at an edge stops the zone at that edge.
            before = np.concatenate([bounds[bounds <= start], words[words[:, 0] <= start, 1].clip(max=start)])
            after = np.concatenate([bounds[bounds >= end], words[words[:, 1] >= end, 0].clip(min=end)])
            zones.append((max(start - NON_WORD_REACH, before.max()), min(end + NON_WORD_REACH, after.min())))
        return zones


def _coverage(spans: Sequence[Span], edges: Array) -> Array:
    """How many of the spans cover each stretch between two edges."""
    steps = np.zeros(len(edges), np.int32)
    places = np.searchsorted(edges, np.reshape(spans, (-1, 2)))
    np.add.at(steps, places[:, 0], 1)
    np.add.at(steps, places[:, 1], -1)
    return np.cumsum(steps)[:-1]


def _activity(turns: Sequence[Turn], edges: Array) -> Array:
    """(speakers, stretches) booleans, so a speaker who overlaps themselves counts once."""
    spans: dict[str, list[Span]] = {}
    for turn in turns:
        spans.setdefault(turn.speaker, []).append((turn.start, turn.end))
    return np.array([_coverage(own, edges) > 0 for own in spans.values()], bool).reshape(len(spans), len(edges) - 1)


def _jaccard_errors(truth: Array, guess: Array, seconds: Array) -> Array:
    """For each reference speaker who speaks: one less the intersection over the union with their best match."""
    from scipy.optimize import linear_sum_assignment

    truth = truth[truth @ seconds > 0]
    shared = (truth * seconds) @ guess.T
    indices = shared / ((truth @ seconds)[:, None] + guess @ seconds - shared)
    rows, columns = linear_sum_assignment(indices, maximize=True)
    errors = np.ones(len(truth))
    errors[rows] = np.maximum(1 - indices[rows, columns], 0)
    return errors


def diarization_errors(
    reference: ChannelReference, found: Sequence[Turn], collar: float, *, skip_overlap: bool
) -> Errors:
    """`collar` seconds on each side of a reference boundary are not scored.

    Speakers are matched one to one over all that is evaluated, collars and overlap included. The Jaccard error is
    measured there too.
    """
    from scipy.optimize import linear_sum_assignment

    spoken = [turn[:2] for turn in reference.turns]
    wanted = reference.evaluated()
    unwanted = reference.marked(NOSCORE)
    unscored = [(time - collar, time + collar) for span in spoken for time in span] + reference.around_non_words()
    edges = np.unique([0, *np.ravel([*spoken, *wanted, *unwanted, *unscored, *(turn[:2] for turn in found)])])
    truth = _activity(reference.turns, edges)
    guess = _activity(found, edges)
    evaluated = np.diff(edges) * (_coverage(wanted, edges) > 0) * (_coverage(unwanted, edges) == 0)
    rows, columns = linear_sum_assignment((truth * evaluated) @ guess.T, maximize=True)
    real = truth.sum(0)
    claimed = guess.sum(0)
    right = (truth[rows] & guess[columns]).sum(0)
    scored = evaluated * (_coverage(unscored, edges) == 0)
    if skip_overlap:
        scored *= real < 2
    jaccard = _jaccard_errors(truth, guess, evaluated)
    return Errors(
        speech=float(real @ scored),
        miss=float(np.maximum(real - claimed, 0) @ scored),
        false_alarm=float(np.maximum(claimed - real, 0) @ scored),
        confusion=float((np.minimum(real, claimed) - right) @ scored),
        speakers=len(jaccard),
        jaccard=float(jaccard.sum()),
    )
