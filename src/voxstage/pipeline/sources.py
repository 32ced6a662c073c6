"""Where each utterance's features come from, audio or archives, and the keys that they have either way."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from voxstage.arrays import batches
from voxstage.corpus.audio import Audio
from voxstage.corpus.channels import for_channel
from voxstage.corpus.datadir import Corpus, read_data_dir
from voxstage.corpus.sources import read_corpus
from voxstage.errors import VoxstageError, counted, require, some
from voxstage.features.frontend import FrontEnd
from voxstage.features.vad import EnergyVad
from voxstage.jobs.cached_map import Context
from voxstage.jobs.records import MAX_STAMPS, Probe, Reading
from voxstage.jobs.revisions import REVISIONS
from voxstage.kaldi.archives import Loader, split_location
from voxstage.keys import digest, digest_all, key_of
from voxstage.pipeline.digests import AudioContents, Content, file_contents
from voxstage.pipeline.origin import BAD_LIST, FEATS, ORIGIN, VAD, Origin, read_bad_list
from voxstage.pipeline.provenance import provenance
from voxstage.speech.detection import Detection

SAMPLED_UTTERANCES = 2000  # to estimate the hours from


class Source(NamedTuple):
    """It has either the two archive locations, or the audio."""

    utt: str
    feats_key: str = ""
    vad_key: str = ""
    feats: str = ""
    vad: str = ""
    audio: Audio | None = None
    content: Content | None = None  # of the audio, as it was planned


@dataclass(frozen=True)
class Sources:
    items: list[Source]
    front_end: FrontEnd  # for those that are audio
    reading: Reading  # as the probe AUDIO or STORED would give it
    has_opaque_pipes: bool = False
    unreadable: dict[str, str] = field(default_factory=dict)  # left out, since an earlier step could not read them
    detection: Detection = Detection.OFF  # what the voicing decisions are made with

    def width(self) -> int:
        """Of the features."""
        if self.front_end.analysis:
            return self.front_end.analysis.dim
        return feature_width((source.utt, source.feats) for source in self.items)


def _key(sources: Sequence[Source]) -> str:
    return digest_all((source.feats_key, source.vad_key) for source in sources)


def has_energy_column(front_end: FrontEnd) -> bool:
    """Whether the VAD can go by column 0 of the features. As in Kaldi, it does if they are of an unknown kind."""
    return front_end.analysis is None or getattr(front_end.analysis, "has_energy_first", False)


def _vad_signature(vad: EnergyVad, by_column: bool) -> str:
    return key_of(REVISIONS["vad"], vad, by_column)


def audio_sources(
    corpus: Corpus, front_end: FrontEnd, channel: str, context: Context, detection: Detection = Detection.OFF
) -> Sources:
    require(bool(corpus.wav), "this step needs audio, but the data has no wav.scp")
    analysis = front_end.need_analysis()
    feats_signature = key_of(REVISIONS["features"], analysis)
    vad_signature = _vad_signature(front_end.vad, has_energy_column(front_end))
    if detection is not Detection.OFF:
        vad_signature = digest(vad_signature, detection.value)
    dithered = bool(getattr(analysis, "dither", 0))  # the utterance id seeds it
    contents = AudioContents((audio for _, audio in corpus.audio()), context)
    sources = []
    for utt, audio in corpus.audio(channel):
        content = contents.of(audio)
        feats_key = digest(feats_signature, content.key, utt if dithered else "")
        sources.append(Source(utt, feats_key, digest(vad_signature, feats_key), audio=audio, content=content))
    reading = _audio_reading(corpus, channel, contents)
    return Sources(sources, front_end.raw, reading, contents.has_opaque_pipes, detection=detection)


def _audio_reading(corpus: Corpus, channel: str, contents: AudioContents) -> Reading:
    return Reading(digest_all((utt, contents.of(audio).key) for utt, audio in corpus.audio(channel)))


def plain_files(sources: Sequence[Source]) -> list[str] | None:
    """The files whose stamps stand for these sources; None if they are many, or a pipe's words may change meaning."""
    if len(sources) > MAX_STAMPS or any(source.audio and source.audio.piped for source in sources):
        return None
    return sorted({source.audio.source if source.audio else split_location(source.feats)[0] for source in sources})


def _archive_keys(scp: Path, table: Mapping[str, str], context: Context) -> tuple[dict[str, str], list[str]]:
    def digests(archives: Collection[str]) -> dict[str, str]:
        return {path: content.key for path, content in file_contents(archives, context).items()}

    return provenance(scp, table, digests)


def column_sources(data: Path, corpus: Corpus, vad: EnergyVad, context: Context) -> Sources:
    """The stored features alone, to decide voicing from their first column."""
    keys, _ = _archive_keys(data / FEATS, corpus.feats, context)
    signature = _vad_signature(vad, by_column=True)
    sources = [Source(utt, keys[utt], digest(signature, keys[utt]), corpus.feats[utt]) for utt in sorted(keys)]
    return Sources(sources, FrontEnd(None, vad), Reading(_key(sources)))


def stored_sources(data: Path, corpus: Corpus, context: Context) -> Sources:
    """What the feature steps left in a data directory. Features that are not stored come from the audio."""
    bad = read_bad_list(data)
    origin = Origin.read(data)
    if origin and not origin.stored and VAD in origin.computed and not corpus.feats:
        audio = audio_sources(corpus, origin.front_end, origin.channel, context, origin.detection)
        sources = sorted(source for source in audio.items if source.utt not in bad)
        front_end, opaque, files = audio.front_end, audio.has_opaque_pipes, []
    else:
        bad = {utt: reason for utt, reason in bad.items() if utt not in corpus.feats or utt not in corpus.vad}
        utts = sorted(corpus.utt2spk.keys() - bad.keys())
        _check_covered(data / FEATS, corpus.feats, utts, "make_mfcc")
        _check_covered(data / VAD, corpus.vad, utts, "compute_vad_decision")
        feats, feats_archives = _archive_keys(data / FEATS, corpus.feats, context)
        vad, vad_archives = _archive_keys(data / VAD, corpus.vad, context)
        sources = [Source(utt, feats[utt], vad[utt], corpus.feats[utt], corpus.vad[utt]) for utt in utts]
        tables = (FEATS, VAD, ORIGIN, BAD_LIST, "utt2spk", "spk2utt", "wav.scp", "segments")
        front_end, opaque = FrontEnd(None), False
        files = [*(str(data / name) for name in tables), *feats_archives, *vad_archives]
    bad = {utt: reason for utt, reason in bad.items() if utt in corpus.utt2spk}
    detection = origin.detection if origin else Detection.OFF
    value = digest(_key(sources), digest_all(source.utt for source in sources), sorted(bad), detection.value)
    return Sources(sources, front_end, Reading(value, files), opaque, bad, detection)


def are_from_audio(data: Path, corpus: Corpus, stored: Sources, context: Context) -> bool:
    """Whether a step computed the features and the VAD from the audio as it is now, and nobody has edited them."""
    origin = Origin.read(data)
    if not (origin and corpus.wav and {FEATS, VAD} <= set(origin.computed)):
        return False
    fresh = audio_sources(corpus, origin.front_end, origin.channel, context, origin.detection)
    return {source[:3] for source in fresh.items}.issuperset(source[:3] for source in stored.items)


def _check_covered(scp: Path, table: Mapping[str, str], utts: list[str], step: str) -> None:
    if absent := [utt for utt in utts if utt not in table]:
        problem = f"lacks {counted(len(absent), 'utterance')} ({some(absent)})" if table else "is missing or empty"
        raise VoxstageError(f"{scp} {problem}; run steps/{step}.sh, or utils/fix_data_dir.sh to drop them")


def feature_width(locations: Iterable[tuple[str, str]]) -> int:
    """That of the first utterance that has a frame."""
    with Loader() as loader:
        shapes = (loader.shape(utt, location) for utt, location in locations)
        return next((shape[-1] for shape in shapes if shape[0]), 0)


def estimate_seconds(sources: Sequence[Source]) -> list[float]:
    def measure(part: list[Source]) -> list[float]:
        with Loader() as loader:
            return [
                source.audio.estimate_seconds() if source.audio else loader.shape(source.utt, source.feats)[0] / 100
                for source in part
            ]

    # Threads hide the delay of a network file system, which only the opening of audio files suffers from.
    with ThreadPoolExecutor(4 if sources and sources[0].audio else 1) as pool:
        return [seconds for part in pool.map(measure, batches(sources, 2000)) for seconds in part]


def estimate_hours(sources: Sequence[Source]) -> float:
    sample = sources[:: max(1, len(sources) // SAMPLED_UTTERANCES)]
    return sum(estimate_seconds(sample)) / len(sample) * len(sources) / 3600


def _read_audio(data: Path, channel: str, context: Context) -> Reading:
    corpus = for_channel(read_corpus(data, quiet=True), channel)
    contents = AudioContents((audio for _, audio in corpus.audio()), context)
    return _audio_reading(corpus, channel, contents)


def _read_stored(data: Path, option: str, context: Context) -> Reading:
    return stored_sources(data, read_data_dir(data, needs_languages=False), context).reading


AUDIO = Probe("audio", "the audio of {}", _read_audio)  # its option is the channel
STORED = Probe("stored", "the features of {}", _read_stored)
