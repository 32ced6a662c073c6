"""Held-out speakers of the training data, and the trials among them that stand for audio from another day."""

import enum
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.scoring.pairs import within_set
from voxstage.scoring.vectors import RECORDINGS, Vectors

FOLDS = 4
HELD_OUT_ENOUGH = 200  # speakers; more folds than it takes to reach them are not worth their time
PAIRS_PER_FOLD = 100_000
MIN_SPEAKERS = 8


class Targets(enum.StrEnum):
    """Which target trials a back end is judged on."""

    ACROSS_RECORDINGS = "across recordings"
    ACROSS_COPIES = "across simulated sessions"
    ALL = ""


class Fold(NamedTuple):
    trained: Array  # (vectors,) booleans
    tested: Array  # rows
    pairs: Array  # (trials, 2) places in `tested`
    is_target: Array
    speakers: int


def _numbered(names: Array) -> Array:
    return np.asarray(np.unique(names, return_inverse=True)[1])


@dataclass(frozen=True)
class TrainingVectors:
    """All arrays but the matrix are (vectors,), and names are numbered."""

    matrix: Array
    seconds: Array
    labels: Array  # each speed of a speaker is a label
    people: Array  # the speaker of the utterance that it is a copy of
    utterances: Array  # that utterance
    recordings: Array  # the same for all of which it is not known
    is_copy: Array
    is_own_voice: Array  # false at another speed
    held_out: Array  # whether the extractor's own training kept this person aside

    @classmethod
    def of(cls, vectors: Vectors) -> Self:
        originals = vectors.column("utt2uniq", vectors.ids)
        utt2spk = vectors.table("utt2spk")
        people = np.array(
            [utt2spk.get(utt, own) for utt, own in zip(originals.tolist(), vectors.speakers, strict=True)]
        )
        return cls(
            matrix=vectors.matrix,
            seconds=vectors.seconds,
            labels=_numbered(vectors.speakers),
            people=_numbered(people),
            utterances=_numbered(originals),
            recordings=_numbered(vectors.column(RECORDINGS, [""] * len(people))),
            is_copy=np.array(
                [utt != own and utt in utt2spk for utt, own in zip(originals.tolist(), vectors.ids, strict=True)]
            ),
            is_own_voice=people == vectors.speakers,
            held_out=np.isin(people, vectors.made_by.held_out),
        )

    @property
    def held_out_speakers(self) -> int:
        """Those that the extractor kept aside; 0 if they are too few to give a trial of each kind."""
        count = len(np.unique(self.people[self.held_out]))
        return count if count > 1 else 0

    def _with_several(self, things: Array) -> Array:
        """The people who have several of these among their original utterances."""
        owners = np.unique(np.column_stack([self.people, things])[~self.is_copy], axis=0)[:, 0]
        people, counts = np.unique(owners, return_counts=True)
        return np.asarray(people[counts > 1])

    def folds(self) -> tuple[list[Fold], Targets]:
        """A network is too good on the speakers that it was trained on, so those that it held out are the only fold."""
        recorded_again = self._with_several(self.recordings)
        if self.held_out_speakers:
            groups = [np.unique(self.people[self.held_out])]
            is_across = 2 * np.isin(groups[0], recorded_again).sum() >= len(groups[0])
        else:
            groups = self._groups(recorded_again)
            is_across = len(recorded_again) >= FOLDS
        targets = Targets.ALL
        if is_across:
            targets = Targets.ACROSS_RECORDINGS
        elif (self.is_copy & self.is_own_voice).any():
            targets = Targets.ACROSS_COPIES
        folds = [self._fold(group, targets) for group in groups]
        return [fold for fold in folds if 0 < fold.is_target.sum() < len(fold.pairs)], targets

    def _groups(self, recorded_again: Array) -> list[Array]:
        """Those with several recordings come first, and are dealt out in turn."""
        usable = np.random.default_rng(0).permutation(self._with_several(self.utterances))
        if len(usable) < MIN_SPEAKERS:
            return []
        usable = usable[np.argsort(~np.isin(usable, recorded_again), kind="stable")]
        if len(usable) > FOLDS * HELD_OUT_ENOUGH:
            return [usable[:HELD_OUT_ENOUGH]]
        return [usable[first::FOLDS] for first in range(FOLDS)]

    def _fold(self, people: Array, targets: Targets) -> Fold:
        held = np.isin(self.people, people)
        tested = np.flatnonzero(held & (self.is_own_voice if targets is Targets.ACROSS_COPIES else ~self.is_copy))
        pairs = within_set(self.people[tested], PAIRS_PER_FOLD)
        left, right = tested[pairs].T
        is_target = self.people[left] == self.people[right]
        kept = self.utterances[left] != self.utterances[right]
        if targets is Targets.ACROSS_RECORDINGS:
            kept &= ~is_target | (self.recordings[left] != self.recordings[right])
        elif targets is Targets.ACROSS_COPIES:
            kept &= self.is_copy[left] != self.is_copy[right]  # one side as it was recorded, and one elsewhere
        return Fold(~held, tested, pairs[kept], is_target[kept], len(people))
