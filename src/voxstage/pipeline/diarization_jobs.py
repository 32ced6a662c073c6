"""Diarization of many recordings in jobs, through the cache."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from voxstage.arrays import Array
from voxstage.corpus.audio import MIX, Audio
from voxstage.corpus.rttm import Span
from voxstage.diarization.clustering import Clustering
from voxstage.diarization.pipeline import Diarizer, Turns, Windowing
from voxstage.errors import BadAudio
from voxstage.extractors.base import Extractor
from voxstage.extractors.registry import ModelReference
from voxstage.jobs.cached_map import Computation, Context, Failure, Result, Worker, cached_map
from voxstage.jobs.revisions import REVISIONS
from voxstage.jobs.shards import Progress
from voxstage.keys import content_digest, digest, key_of
from voxstage.pipeline.digests import AudioContents, Content, check_unchanged
from voxstage.pipeline.outcome import Outcome
from voxstage.runtime.devices import resolve_device
from voxstage.scoring.backend import Backend
from voxstage.scoring.backend_files import CARD, FILES, read_backend
from voxstage.scoring.vectors import check_same_model
from voxstage.speech.channels import DifferentSpeech
from voxstage.speech.conditions import Conditions
from voxstage.speech.reader import SpeechReader


@dataclass(frozen=True)
class Method:
    windowing: Windowing
    clustering: Clustering
    speech: Annotated[
        str, "silero, energy, or a segments or RTTM file; auto is the data's segments, or else silero"
    ] = "auto"
    backend: Annotated[Path | None, "a back-end folder, to cluster on its PLDA scores and not on cosines"] = None


@dataclass(frozen=True)
class Recording:
    name: str
    audio: Audio
    regions: list[Span] | None = None  # where the user says that there is speech
    speakers: int = 0  # and how many speak


class Diarized(NamedTuple):
    turns: Turns
    voiceprints: dict[int, tuple[list[float], Conditions]]  # by speaker

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        turns, voiceprints = json.loads(payload)
        return cls(
            turns, {int(speaker): (vector, Conditions(*rest)) for speaker, (vector, rest) in voiceprints.items()}
        )


class _Item(NamedTuple):
    recording: Recording
    content: Content


@dataclass(frozen=True)
class _Diarization(Computation[_Item]):
    kind = "turns"
    made_by: str
    model: ModelReference
    method: Method
    backend: Backend | None
    voiceprints: bool

    @property
    def detector(self) -> str:
        return "energy" if self.method.speech == "energy" else "silero"

    @property
    def signature(self) -> str:
        settings = self.method.windowing, self.method.clustering, self.detector, self.voiceprints
        return key_of(REVISIONS["turns"], REVISIONS["features"], REVISIONS["vectors"], self.made_by, *settings)

    def name(self, item: _Item) -> str:
        return item.recording.name

    def keys(self, item: _Item) -> Sequence[str]:
        return (digest(self.signature, item.content.key, item.recording.regions, item.recording.speakers),)

    def weights(self, items: Sequence[_Item]) -> list[float]:
        return [1 + round(item.recording.audio.estimate_seconds()) for item in items]

    def progress(self, items: Sequence[_Item], weights: Sequence[float]) -> Progress:
        return Progress(round(sum(weights)), "s")

    def compute(self, items: Iterator[_Item], worker: Worker) -> Iterator[Result | Failure]:
        model = self.model.open()
        device = resolve_device(model.options.device, worker.number)
        diarizer = Diarizer(model, device, self.method.windowing, self.method.clustering)
        if backend := self.backend:
            diarizer.similarity = lambda vectors: backend.enrol_side(vectors) @ backend.probe_side(vectors).T
        with SpeechReader() as reader:
            for item in items:
                try:
                    diarized, remarks = self._diarize(item, diarizer, reader, worker)
                    check_unchanged(item.recording.audio, item.content)
                except BadAudio as error:
                    yield Failure(item.recording.name, str(error))
                else:
                    yield Result(self.keys(item)[0], json.dumps(diarized).encode(), len(diarized.turns), remarks)

    def _diarize(self, item: _Item, diarizer: Diarizer, reader: SpeechReader, worker: Worker) -> tuple[Diarized, str]:
        recording = item.recording
        seconds = reader.seconds(recording.audio)
        [weight] = self.weights([item])
        try:
            audio, choice = reader.with_channel(recording.audio)
        except DifferentSpeech:
            audio, choice = (
                recording.audio._replace(channel=MIX),
                ["the channels hold different speech, and were mixed"],
            )
        remarks = set(choice)
        ticked = 0

        def read(start: float, end: float, rate: int) -> Array:
            samples, notes = reader.read(audio._replace(start=start, end=end), rate)
            remarks.update(notes)
            return samples[:]

        def tick(reached: float) -> None:
            nonlocal ticked
            share = min(reached / max(seconds, 1e-9), 1)
            worker.tick(int(weight * share) - ticked)
            ticked = int(weight * share)

        if late := [start for start, _ in recording.regions or [] if start > seconds]:
            raise BadAudio(f"a speech region starts at {late[0]:g} s, but the recording lasts {seconds:.3f} s")
        speakers = recording.speakers or diarizer.clustering.num_speakers
        clustering = dataclasses.replace(diarizer.clustering, num_speakers=speakers)
        diarizer = dataclasses.replace(diarizer, clustering=clustering, tick=tick)
        turns = diarizer.run(read, seconds, self.detector, recording.regions)
        voiceprints = {}
        for speaker in sorted({speaker for _, _, speaker in turns}) if self.voiceprints else []:
            if voiceprint := diarizer.voiceprint(read, turns, speaker):
                vector, conditions = voiceprint
                voiceprints[speaker] = vector.tolist(), conditions
        tick(seconds)
        return Diarized(turns, voiceprints), "; ".join(sorted(remarks))


def diarize_all(
    model: Extractor, recordings: Sequence[Recording], method: Method, context: Context, *, voiceprints: bool
) -> Outcome:
    """The payload of each entry is for `Diarized.decode`."""
    backend = None
    backend_key = []
    if method.backend:
        backend = read_backend(method.backend)
        check_same_model(backend.model, model.fingerprint)
        files = (method.backend / name for name in (CARD, *FILES.values()))
        backend_key = [content_digest(path) for path in files if path.exists()]
    made_by = digest(model.fingerprint, model.options.precision, backend_key)
    diarization = _Diarization(made_by, ModelReference.of(model), method, backend, voiceprints)
    contents = AudioContents((recording.audio for recording in recordings), context)
    items = [_Item(recording, contents.of(recording.audio)) for recording in recordings]
    results = cached_map(diarization, items, context, "diarize")
    outcome = Outcome.of(results, ((item.recording.name, diarization.keys(item)[0]) for item in items))
    outcome.tell("diarize")
    return outcome
