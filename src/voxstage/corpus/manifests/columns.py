"""What a manifest's columns mean, by their names."""

import enum
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from voxstage.names import normal_form

# Of several, the first is used.
PATH_COLUMNS = (
    *("path", "wav", "audio", "file", "filename", "file_name", "filepath", "file_path", "audio_filepath"),
    *("audio_file_path", "audio_file", "audio_path", "audio_filename", "audio_file_name"),
    *("wav_path", "wav_file", "wav_filename"),
)
SPEAKER_COLUMNS = ("speaker", "speaker_id", "client_id", "spk", "spk_id", "speakerid", "spkid", "speaker_name")
LANGUAGE_COLUMNS = ("language", "lang", "locale")
ID_COLUMNS = ("utt", "utt_id", "utterance", "utterance_id")
LOOSE_ID_COLUMNS = ("id", "key", "uniq_id")  # ids only if no value repeats
CHANNEL_COLUMNS = (
    *("channel", "chan", "ch", "side", "channel_id", "channel_index", "channel_idx", "channel_selector"),
    "audio_channel",
)
RATE_COLUMNS = ("sample_rate", "sampling_rate", "samplerate", "sr")
NIST_COLUMNS = {"modelid", "segmentid"}  # of an SRE enrolment list


class Bound(enum.StrEnum):
    START = "start"
    END = "end"
    DURATION = "duration"


class Unit(enum.StrEnum):
    SECONDS = "seconds"
    MILLISECONDS = "milliseconds"
    SAMPLES = "samples"


class TimeColumn(NamedTuple):
    name: str
    bound: Bound
    unit: Unit | None  # None if the name does not say


BOUNDS = {
    Bound.START: "start|offset|begin|onset",
    Bound.END: "end|stop",
    Bound.DURATION: "duration|dur",
}
UNITS = {
    Unit.SECONDS: "s|secs?|seconds?",
    Unit.MILLISECONDS: "ms|msecs?|millis|milliseconds?",
    Unit.SAMPLES: "samples?",
}
FILLERS = {"time", "t", "in", "seg", "segment", "utt", "audio", "clip"}
# A column with one of these words in its name, and numbers or lists in it, may say which audio is meant.
MAY_SELECT = re.compile(
    r"(^|_)(t?(start|stop|end|begin|beg)(time)?s?|o(ff|n)sets?|from|to|t[01]|channel|track|vad|spans?|intervals?"
    r"|regions?|segments|timestamps?)(_|\d|$)"
)


@lru_cache(1000)
def column_name(text: str) -> str:
    """`Start Time (ms)` and `startTimeMs` both become start_time_ms."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|ID$)", "_", normal_form(text))
    name = re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")
    return name.replace("_", "") if name in ("model_id", "segment_id") and "_" not in text else name


def first_column(choices: Sequence[str], names: Sequence[str]) -> str:
    """The first of the choices that a manifest has; empty if it has none."""
    return next((name for name in choices if name in names), "")


def time_column(name: str) -> TimeColumn | None:
    words = [word for word in re.sub(r"(?<=[a-z])time$", "_time", name).split("_") if word not in FILLERS]
    units = [unit for word in words for unit, pattern in UNITS.items() if re.fullmatch(pattern, word)]
    bounds = [bound for word in words for bound, pattern in BOUNDS.items() if re.fullmatch(pattern, word)]
    if len(bounds) == 1 and len(units) <= 1 and len(words) == 1 + len(units):
        return TimeColumn(name, bounds[0], units[0] if units else None)
    return None
