"""What a data directory records about how its features were made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from voxstage.errors import VoxstageError, flag, some
from voxstage.features.frontend import FrontEnd, find_conf, record_conf
from voxstage.features.spectra import Fbank
from voxstage.files import read_json, write_json
from voxstage.kaldi.tables import read_table
from voxstage.speech.detection import Detection

ORIGIN = "conf/features.json"
FEATS, VAD = "feats.scp", "vad.scp"
BAD_LIST = "bad_utts"


@dataclass(frozen=True)
class Origin:
    """Kaldi's option files in conf/ say part of this too, for Kaldi's scripts and for people."""

    front_end: FrontEnd
    channel: str = ""
    computed: tuple[str, ...] = ()  # the tables that a step computed; any other came with the data
    stored: bool = True  # false if they were freed or not worth storing, so that they come from the audio
    detection: Detection = Detection.OFF  # what the voicing decisions were made with

    @classmethod
    def read(cls, data: Path) -> Self | None:
        if not (data / ORIGIN).exists():
            return None
        content = read_json(data / ORIGIN)
        front_end = FrontEnd.from_json(content["front_end"])
        detection = Detection(content.get("detection", Detection.OFF))
        return cls(front_end, content["channel"], tuple(content["computed"]), content["stored"], detection)

    def write(self, data: Path) -> None:
        record_conf(data, self.front_end)
        write_json(data / ORIGIN, vars(self) | {"front_end": self.front_end.to_json()})


def read_bad_list(data: Path) -> dict[str, str]:
    """The utterances that a step could not read, with the causes."""
    return read_table(data / BAD_LIST) if (data / BAD_LIST).is_file() else {}


def computed_tables(data: Path) -> tuple[str, ...]:
    origin = Origin.read(data)
    return origin.computed if origin else ()


def recorded_front_end(data: Path) -> FrontEnd:
    """Its analysis is None if the features' options are not known."""
    conf = find_conf(data)
    origin = Origin.read(data)
    if conf.analysis is None and origin and not isinstance(origin.front_end.analysis, Fbank):
        return FrontEnd(origin.front_end.analysis, conf.vad)  # a kind that Kaldi has no option file for
    return conf


def check_feature_options(data: Path, front_end: FrontEnd) -> None:
    """Where the data and the model both record their feature options, these must agree."""
    wanted = front_end.analysis
    found = recorded_front_end(data).analysis
    if wanted is None or found is None:
        return
    if type(wanted) is not type(found):
        difference = "their kind"
    else:
        names = [name for name, value in vars(wanted).items() if name != "dither" and vars(found)[name] != value]
        difference = some(map(flag, names))
    if difference:
        raise VoxstageError(f"the features in {data} differ from those that the model was trained on, in {difference}")
