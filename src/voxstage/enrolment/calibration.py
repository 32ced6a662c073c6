"""A store's calibration: how impostors score for each pair of conditions, and which conditions a clip is in.

The calibration audio is measured as it is, and in degraded variants. A clip is matched to the variants whose measured
conditions are nearest to its own, and of those the one that impostors score highest in sets its threshold.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.enrolment.impostors import Labelled, Tail, Tails, fit_tails, threshold
from voxstage.scoring.means import unit_length
from voxstage.scoring.scatter import class_sums
from voxstage.speech.conditions import Conditions

# As chains of effects. Neighbours are at most two steps of `severity` apart, so all between them is covered.
DEGRADATIONS = (
    *("band=5500", "band=4000", "telephone=1"),
    *("clip=0.03", "clip=0.25"),
    *("noise=20", "noise=10", "noise=3"),
    *("noise=12,telephone=1", "clip=0.15,band=4000", "noise=12,clip=0.1"),
)
SHORT = "speech=1"
MIN_SECONDS = 0.7  # of speech, in the clip that is to be decided on
MAX_STEPS, TIE_STEPS = 1.0, 0.3  # how far a clip may be from the nearest variant, and how much further from others
BANDWIDTH, CLIPPING, NOISE = range(3)
OUTDATED = "the calibration does not record its conditions, and is taken to be for clean wideband speech"


def severity(conditions: Array) -> Array:
    """(clips, 3) steps away from clean wideband speech, from (clips, 4) `Conditions`."""
    bandwidth, clipping, snr, _ = np.maximum(conditions, 1e-6).T
    ratios = np.column_stack([7000 / bandwidth, clipping / 0.008, 30 / snr])
    return np.asarray(np.maximum(np.log(ratios) / np.log([1.3, 2.5, 1.4]), 0))


class Sample(NamedTuple):
    """The calibration audio in one variant."""

    vectors: Array  # (clips, dim)
    speakers: Array  # (clips,)
    conditions: Array  # (clips, 4); NaN if there were only features


@dataclass(frozen=True)
class Variant:
    name: str  # its effects; empty for the audio as it was given
    mildest: list[float]  # the 10th percentile of each kind of severity
    worst: list[float]  # the 90th
    seconds: list[float]  # of speech: the 10th and the 90th percentile
    consistency: float  # the mean cosine between two clips of one speaker

    @classmethod
    def of(cls, name: str, sample: Sample) -> "Variant":
        if np.isnan(sample.conditions).any():
            return ASSUMED_CLEAN
        mildest, worst = np.quantile(severity(sample.conditions), [0.1, 0.9], axis=0).tolist()
        counts, sums = class_sums(unit_length(sample.vectors), sample.speakers)
        pairs = float(counts @ (counts - 1))
        consistency = float(((sums**2).sum() - counts.sum()) / pairs) if pairs else 1.0
        return cls(name, mildest, worst, np.quantile(sample.conditions[:, -1], [0.1, 0.9]).tolist(), consistency)

    def mean_length(self, clips: float) -> float:
        """That of the mean of so many unit vectors of one speaker. Cosines to that mean are divided by it."""
        return float(np.sqrt((1 + (clips - 1) * max(self.consistency, 0)) / clips))

    def as_clips(self, seconds: float) -> float:
        """A long clip is like the mean of several of the calibration's."""
        return max(1.0, seconds / self.seconds[1]) if self.seconds[1] else 1.0


ASSUMED_CLEAN = Variant("", [0, 0, 0], [0, 1, 1], [0, 0], 1.0)


class Person(NamedTuple):
    """All that a threshold needs to know of an enrolled person."""

    variants: int  # a bit for each that one of their clips matches; 0 if a clip matches none
    clips: int
    longest: int  # whole seconds of speech in their longest clip; 0 if not known


@dataclass(frozen=True)
class Calibration:
    far: float
    variants: list[Variant]
    tails: list[list[Tails]]  # by the variant of the enrolment, and by that of the probe
    lowest_targets: list[list[float]]  # by the same: the first percentile of the cosine between one speaker's clips

    @classmethod
    def fit(cls, samples: Mapping[str, Sample], far: float) -> Self:
        sides = [Labelled(unit_length(sample.vectors), sample.speakers) for sample in samples.values()]
        return cls(
            far,
            [Variant.of(name, sample) for name, sample in samples.items()],
            [fit_tails(enrolment, sides) for enrolment in sides],
            [[_lowest_target(enrolment, probes) for probes in sides] for enrolment in sides],
        )

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"variants": [dataclasses.asdict(variant) for variant in self.variants]}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """That of a store of version 1 has the tails of the audio as it was given, and no more."""
        if "variants" not in content:
            return cls(content["far"], [ASSUMED_CLEAN], [[_tails(content["tails"])]], [[1.0]])
        variants = [Variant(**variant) for variant in content["variants"]]
        return cls(
            content["far"], variants, [list(map(_tails, row)) for row in content["tails"]], content["lowest_targets"]
        )

    @property
    def knows_conditions(self) -> bool:
        return self.variants != [ASSUMED_CLEAN]

    @property
    def every_variant(self) -> int:
        return (1 << len(self.variants)) - 1

    def _steps(self, conditions: Array) -> tuple[Array, Array]:
        """(clips, variants, 3) twice: by how much each clip is worse than each variant, and by how much better."""
        own = severity(conditions)[:, None]
        worse = np.maximum(own - np.array([variant.worst for variant in self.variants]), 0)
        better = np.maximum(np.array([variant.mildest for variant in self.variants]) - own, 0)
        return worse, better

    def match(self, conditions: Array) -> Array:
        """(clips,) a bit for each variant that a clip may be in. One of unknown conditions may be in any."""
        worse, better = self._steps(conditions)
        # Less noise or clipping than was calibrated only lowers impostors' scores. A wider band is another matter.
        covers = np.maximum(worse.max(2), better[..., BANDWIDTH]) <= MAX_STEPS
        is_short = np.array([variant.name == SHORT for variant in self.variants])
        distances = np.where(covers & ~is_short, (2 * worse + better).sum(2), np.inf)
        matches = np.isfinite(distances) & (distances <= distances.min(1, keepdims=True) + TIE_STEPS)
        seconds = conditions[:, -1:]
        matches |= is_short & (seconds < self.variants[0].seconds[0]) & matches.any(1, keepdims=True)
        if self.knows_conditions:
            matches &= seconds >= min(MIN_SECONDS, self.variants[0].seconds[0])
        matches[np.isnan(conditions).any(1)] = True
        return np.asarray(matches @ (1 << np.arange(len(self.variants))))

    def why_outside(self, conditions: Conditions) -> str:
        """For a clip that matches no variant."""
        worse, better = (steps[0] for steps in self._steps(np.array([conditions])))
        worse[:, BANDWIDTH] += better[:, BANDWIDTH]
        nearest = worse[worse.max(1).argmin()]
        cause = {
            BANDWIDTH: f"has a bandwidth of {conditions.bandwidth:.0f} Hz",
            CLIPPING: f"has {100 * conditions.clipping:.0f} % of its samples clipped",
            NOISE: f"is noisy, with speech {conditions.snr:.0f} dB above the background",
        }[int(nearest.argmax())]
        if nearest.max() <= MAX_STEPS:
            cause = f"has only {conditions.speech:.1f} s of speech"
        if not self.knows_conditions:
            return f"{cause}, but {OUTDATED}; run `voxstage calibrate` again, on audio"
        return f"{cause}, which is outside what was calibrated"

    def _numbers(self, bits: int) -> list[int]:
        return [number for number in range(len(self.variants)) if bits >> number & 1]

    def _tail(self, person: Person, enrolment: int, probe: int, seconds: float, mode: str) -> tuple[float, Tail]:
        """The chances that an impostor gets with this person, and the tail of each."""
        tails = self.tails[enrolment][probe][mode]
        fitted = min((count for count in tails if count >= person.clips), default=max(tails))
        enrolled, probed = self.variants[enrolment], self.variants[probe]
        averaged, measured = (max(person.clips, fitted), fitted) if mode == "mean" else (1, 1)
        # More speech than was measured, on either side, gives a longer mean and so higher scores.
        gain = enrolled.mean_length(measured) / enrolled.mean_length(averaged * enrolled.as_clips(person.longest))
        gain /= probed.mean_length(probed.as_clips(seconds))
        # Each clip beyond those that were measured is one more chance at a best score.
        chances = max(1, person.clips / fitted) if mode == "best" else 1
        return chances, tails[fitted].scaled(gain)

    def threshold(self, people: Mapping[Person, int], probe: int, seconds: float, mode: str, far: float) -> float:
        """The cosine that a share `far` of impostors reach with any of these people, who have the same variants.

        `probe` has a bit for each variant of the impostor's clip, and `seconds` is the speech in it.
        """
        terms = {}
        for enrolment in self._numbers(next(iter(people)).variants):
            for probed in self._numbers(probe):
                tails = (self._tail(person, enrolment, probed, seconds, mode) for person in people)
                terms[enrolment, probed] = [
                    (number * chances, tail) for number, (chances, tail) in zip(people.values(), tails, strict=True)
                ]
        return max(threshold(pair, far) for pair in terms.values())

    def lowest_target(self, enrolment: int, probe: int) -> float:
        """Both have a bit for each variant."""
        return min(
            self.lowest_targets[row][column] for row in self._numbers(enrolment) for column in self._numbers(probe)
        )


def _tails(content: Mapping[str, Mapping[str, Sequence[float]]]) -> Tails:
    return {mode: {int(count): Tail(*tail) for count, tail in fits.items()} for mode, fits in content.items()}


def _lowest_target(enrolment: Labelled, probes: Labelled) -> float:
    """The first percentile; 1 if no speaker has several clips."""
    scores = [np.ones(1)]
    for speaker in np.unique(enrolment.speakers)[:200]:
        ours, theirs = (side.unit[side.speakers == speaker][:50] for side in (enrolment, probes))
        if min(len(ours), len(theirs)) > 1:
            scores.append((ours @ theirs.T).ravel())
    return float(np.quantile(np.concatenate(scores), 0.01))
