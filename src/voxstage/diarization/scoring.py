"""Measuring turns against a reference."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from voxstage.console import say
from voxstage.corpus.rttm import Span, Turn, read_rttm, read_uem
from voxstage.diarization.error_rate import Errors, diarization_errors, total
from voxstage.errors import VoxstageError, require, some


@dataclass(frozen=True)
class Scoring:
    reference: Annotated[Path | None, "an RTTM file to measure against"] = None
    uem: Annotated[Path | None, "the parts to score; without it, all"] = None
    collar: Annotated[float, "seconds on each side of a reference boundary that are not scored"] = 0.25
    skip_overlap: Annotated[bool, "do not score where several people speak"] = False

    def load(self) -> "Reference | None":
        require(self.collar >= 0, "--collar must not be negative")
        if self.reference is None:
            require(self.uem is None, "--uem goes with --reference")
            return None
        return Reference(self, read_rttm(self.reference), read_uem(self.uem) if self.uem else None)


@dataclass(frozen=True)
class Reference:
    scoring: Scoring
    turns: dict[str, list[Turn]]
    uem: dict[str, list[Span]] | None

    @property
    def recordings(self) -> Collection[str]:
        """One that only the UEM has is one in which nobody speaks."""
        return self.turns if self.uem is None else self.uem

    def check_covers(self, names: Collection[str]) -> None:
        if absent := [name for name in names if name not in self.recordings]:
            path = self.scoring.uem or self.scoring.reference
            raise VoxstageError(f"{path} has nothing on the recordings {some(absent)}")
        if self.turns and names and self.turns.keys().isdisjoint(names):
            say(f"warning: {self.scoring.reference} has no speech in any of these recordings; are its ids the same?")

    def measure(self, turns: Mapping[str, Sequence[Turn]], skipped: int = 0) -> "Measurement":
        errors = {}
        for name, found in turns.items():
            scored = self.uem[name] if self.uem else None
            errors[name] = diarization_errors(
                self.turns.get(name, []), found, scored, self.scoring.collar, skip_overlap=self.scoring.skip_overlap
            )
        return Measurement(self.scoring, errors, skipped)


@dataclass(frozen=True)
class Measurement:
    scoring: Scoring
    errors: dict[str, Errors]  # by recording
    skipped: int  # recordings

    @property
    def protocol(self) -> str:
        overlap = "not scored" if self.scoring.skip_overlap else "scored"
        protocol = f"collar {self.scoring.collar:g} s on each side, overlap {overlap}"
        return f"{protocol}, {self.skipped} recordings skipped" if self.skipped else protocol

    @property
    def headline(self) -> str:
        rates = total(self.errors.values()).rates()
        parts = [f"{name.replace('_', ' ')} {100 * rates[name]:.2f} %" for name in ("miss", "false_alarm", "confusion")]
        return f"DER {100 * rates['der']:.2f} % ({', '.join(parts)}); {self.protocol}"

    def to_json(self) -> dict[str, Any]:
        return {
            **total(self.errors.values()).rates(),
            "collar": self.scoring.collar,
            "skip_overlap": self.scoring.skip_overlap,
            "skipped_recordings": self.skipped,
            "protocol": self.protocol,
            "recordings": {name: part.rates() | {"speech": part.speech} for name, part in self.errors.items()},
        }
