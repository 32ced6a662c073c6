"""From recordings to an RTTM file, a data directory of turns and a report: the work of both ways to diarize."""

import dataclasses
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from voxstage.backups import install
from voxstage.console import say
from voxstage.corpus.audio import ALL
from voxstage.corpus.channels import channel_counts, channel_suffixes
from voxstage.corpus.datadir import TABLE_NAMES, Corpus, Segment, as_entry, is_data_dir
from voxstage.corpus.rttm import Turn, read_regions, read_rttm, write_rttm
from voxstage.diarization.scoring import Scoring
from voxstage.enrolment.store import VectorStore
from voxstage.errors import VoxstageError, require, some
from voxstage.extractors.base import Extractor
from voxstage.files import write_json
from voxstage.jobs.cached_map import Context
from voxstage.jobs.journal import payloads
from voxstage.names import as_id
from voxstage.pipeline.diarization_jobs import Diarized, Method, Recording, diarize_all
from voxstage.pipeline.outcome import AudioOptions

OWN_MARK = ".diarized"
MAX_NAMED = 20
RECORDING_COLUMN = 1  # of an RTTM file


@dataclass(frozen=True)
class DiarizationOptions:
    method: Method
    scoring: Scoring
    audio: AudioOptions
    store: Annotated[Path | None, "a calibrated enrolment store, whose names go on the speakers it knows"] = None


@dataclass(frozen=True)
class Outputs:
    rttm: Path
    data: Path | None = None
    report: Path | None = None
    results: Path | None = None

    def check(self, options: DiarizationOptions, recordings: Sequence[Recording]) -> None:
        """A file is replaced only by one of its own kind. After `--out *.flac`, the output would be a recording."""
        inputs = [options.scoring.reference, options.scoring.uem, options.store, options.method.speech]
        inputs += [recording.audio.source for recording in recordings if not recording.audio.piped]
        taken = {Path(path).resolve() for path in inputs if path}
        for path in filter(None, (self.rttm, self.report)):
            require(path.resolve() not in taken, f"{path} is also an input; name another output")
            taken.add(path.resolve())
        if self.rttm.exists():
            try:
                read_rttm(self.rttm)
            except VoxstageError:
                raise VoxstageError(f"{self.rttm} exists, and is not an RTTM file; name another output") from None
        if self.report and self.report.exists():
            with self.report.open("rb") as stream:
                is_page = stream.read(len(b"<!doctype")).lower() in (b"<!doctype", b"")
            require(is_page, f"{self.report} exists, and is not an HTML page; name another output")
        if self.data and is_data_dir(self.data):
            require((self.data / OWN_MARK).exists(), f"{self.data} is a data directory already; name a new one")


def diarize_recordings(
    model: Extractor, recordings: Sequence[Recording], outputs: Outputs, options: DiarizationOptions, context: Context
) -> str:
    """Prints the error rate, if there is a reference. Returns a summary."""
    recordings = _by_channel(_with_regions(recordings, options.method.speech))
    reference = options.scoring.load()
    if reference:
        reference.check_covers([recording.name for recording in recordings])
    model.front_end.need_analysis()
    store = VectorStore(options.store) if options.store else None
    if store:
        store.check_model(model.fingerprint)
        require(store.is_calibrated(), f"{store.path} gives no names until it is calibrated; see `voxstage calibrate`")
    outcome = diarize_all(model, recordings, options.method, context, voiceprints=store is not None)
    turns = {}
    named: set[str] = set()
    for name, payload in zip(outcome.done, payloads(outcome.done.values()), strict=True):
        diarized = Diarized.decode(payload)
        names = _names(diarized, store, model.fingerprint)
        named.update(names.values())
        turns[name] = [
            Turn(round(start, 3), round(end, 3), names.get(speaker, f"speaker{speaker + 1}"))
            for start, end, speaker in diarized.turns
        ]
    if outcome.may_replace(outputs.rttm, options.audio, RECORDING_COLUMN):
        write_rttm(outputs.rttm, turns)
        if outputs.data:
            _write_data_dir(outputs.data, turns, recordings, named)
    outcome.check(outputs.rttm.with_name(f"{outputs.rttm.name}.bad"), options.audio)
    for name in list(turns)[:MAX_NAMED]:
        say(f"  {name}: {len({turn.speaker for turn in turns[name]})} speakers, {len(turns[name])} turns")
    summary = f"{len(turns)} recordings"
    figures = {}
    if reference:
        measurement = reference.measure(turns, len(recordings) - len(turns))
        print(measurement.headline)
        summary += f": {measurement.headline}"
        figures = measurement.to_json()
    if outputs.results and figures:
        write_json(outputs.results, figures | {"model": model.fingerprint})
    if outputs.report:
        from voxstage.report.page import write_diarization

        write_diarization(outputs.report, turns, reference.turns if reference else {}, figures)
    return summary


def _with_regions(recordings: Sequence[Recording], speech: str) -> Sequence[Recording]:
    if speech == "auto":
        return recordings
    if speech in ("silero", "energy"):
        return [dataclasses.replace(recording, regions=None) for recording in recordings]
    regions = read_regions(Path(speech))
    if absent := [recording.name for recording in recordings if recording.name not in regions]:
        require(len(absent) < len(recordings), f"{speech} has nothing on the recordings {some(absent)}")
        say(f"note: {speech} has no speech in {some(absent)}")
    return [dataclasses.replace(recording, regions=regions.get(recording.name, [])) for recording in recordings]


def _by_channel(recordings: Sequence[Recording]) -> list[Recording]:
    """Under `--channel all`, each channel is a recording of its own."""
    split = [recording for recording in recordings if recording.audio.channel != ALL]
    whole = [recording for recording in recordings if recording.audio.channel == ALL]
    for recording, count in zip(whole, channel_counts(recording.audio for recording in whole), strict=True):
        for number, suffix in enumerate(channel_suffixes(count)):
            audio = recording.audio._replace(channel=str(number))
            split.append(dataclasses.replace(recording, name=recording.name + suffix, audio=audio))
    is_distinct = len({recording.name for recording in split}) == len(split)
    require(is_distinct, "--channel all would give two recordings one id; rename those that end in -ch and a number")
    return split


def _names(diarized: Diarized, store: VectorStore | None, fingerprint: str) -> dict[int, str]:
    """Within a recording, a name goes to one speaker at most: the one who scores best."""
    if store is None or not diarized.voiceprints:
        return {}
    vectors, conditions = zip(*diarized.voiceprints.values(), strict=True)
    matches = store.search(fingerprint, np.array(vectors), conditions)
    rising = sorted(zip(matches, diarized.voiceprints, strict=True), key=lambda pair: pair[0].score)
    best = {as_id(match.name): speaker for match, speaker in rising if match.accepted}
    return {speaker: name for name, speaker in best.items()}


def _write_data_dir(
    directory: Path, turns: Mapping[str, list[Turn]], recordings: Sequence[Recording], named: Collection[str]
) -> None:
    corpus = Corpus({})
    for recording in recordings:
        name, audio = recording.name, recording.audio
        for start, end, label in turns.get(name, []):
            if end <= start:
                continue
            # An enrolled person is the same everywhere, but speaker 1 of two recordings is not one person.
            speaker, stem = (label, f"{label}-{name}") if label in named else (f"{name}-{label}",) * 2
            utt = f"{stem}-{round(1000 * start):08}-{round(1000 * end):08}"
            corpus.wav[name] = audio.entry if audio.piped else as_entry(audio.entry)
            corpus.segments[utt] = Segment(name, start, end, audio.channel if audio.channel.isdigit() else "")
            corpus.utt2spk[utt] = speaker
            corpus.utt2labeller[utt] = "diarization"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / OWN_MARK).touch()
    with tempfile.TemporaryDirectory(prefix="voxstage-") as draft:
        corpus.write(Path(draft))
        install(Path(draft), directory, what="the list of turns", whole=TABLE_NAMES, superseded=TABLE_NAMES)
