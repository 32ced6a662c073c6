"""One vector for each utterance, from any model, through the cache."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.console import say
from voxstage.corpus.datadir import Corpus
from voxstage.errors import BadAudio, Unusable, require
from voxstage.extractors.base import Extractor
from voxstage.extractors.registry import ModelReference
from voxstage.features.audio_hash import audio_hash
from voxstage.features.frontend import FrontEnd
from voxstage.jobs.cached_map import Computation, Context, Failure, Result, Worker, cached_map
from voxstage.jobs.options import Jobs
from voxstage.jobs.revisions import REVISIONS
from voxstage.kaldi.archives import encode
from voxstage.keys import digest
from voxstage.long_arrays import Series, count_true
from voxstage.pipeline.origin import VAD, Origin, check_feature_options
from voxstage.pipeline.outcome import Outcome
from voxstage.pipeline.reader import FeatureReader
from voxstage.pipeline.sources import Source, Sources, are_from_audio, audio_sources, estimate_seconds, stored_sources
from voxstage.runtime.devices import resolve_device, why_cpu
from voxstage.speech.detection import Detection


class _Waiting(NamedTuple):
    """An utterance whose vector the model has yet to give."""

    source: Source
    centiseconds: int
    remarks: str
    audio_hash: int


@dataclass(frozen=True)
class Extraction(Computation[Source]):
    """An entry's length is its utterance's in centiseconds, less any pauses that were dropped."""

    kind = "vectors"
    model: ModelReference
    made_by: str
    front_end: FrontEnd  # for the sources that are audio
    detection: Detection  # what their voicing decisions are made with

    @classmethod
    def of(cls, model: Extractor, sources: Sources) -> "Extraction":
        made_by = digest(REVISIONS["vectors"], model.fingerprint, model.options.precision)
        return cls(ModelReference.of(model), made_by, sources.front_end, sources.detection)

    @property
    def signature(self) -> str:
        return self.made_by

    def name(self, item: Source) -> str:
        return item.utt

    def key(self, item: Source) -> str:
        return digest(self.made_by, item.feats_key, item.vad_key, self.detection.value)

    def keys(self, item: Source) -> Sequence[str]:
        return (self.key(item),)

    def weights(self, items: Sequence[Source]) -> list[float]:
        return estimate_seconds(items)

    def compute(self, items: Iterator[Source], worker: Worker) -> Iterator[Result | Failure]:
        model = self.model.open()
        device = resolve_device(model.options.device, worker.number)
        print(f"extracting with {model.kind} on {device}", flush=True)
        cause = why_cpu() if device == "cpu" and model.options.device == "auto" else ""
        on_cpu = cause and f"computed on the CPU, since {cause}"
        waiting: deque[_Waiting] = deque()
        rejected: list[Result | Failure] = []

        def inputs(reader: FeatureReader) -> Iterator[Series]:
            for source, features in reader.each(items, ahead=device != "cpu"):
                if isinstance(features, BadAudio):
                    rejected.append(Failure(source.utt, str(features)))
                    worker.tick()
                    continue
                try:
                    prepared = [model.prepare(features.frames, features.voiced, self.detection)]
                except Unusable as error:
                    rejected.append(Result(self.key(source), note=str(error)))
                    worker.tick()
                    continue
                is_trimmed = self.detection is Detection.TRIM
                seconds = model.front_end.seconds(count_true(features.voiced) if is_trimmed else len(features.frames))
                waiting.append(_Waiting(source, round(100 * seconds), features.remarks, audio_hash(features.frames)))
                del features  # of a long recording, only the model's input stays in memory
                yield prepared.pop()

        with FeatureReader(self.front_end, self.detection) as reader:
            for vector in model.embed(inputs(reader), device):
                yield self._result(waiting.popleft(), vector, [model.remark, on_cpu])
                worker.tick()
                while rejected:
                    yield rejected.pop()
        yield from rejected

    def _result(self, utterance: _Waiting, vector: Array, more_remarks: list[str]) -> Result | Failure:
        if not (np.isfinite(vector).all() and vector.any()):
            return Failure(utterance.source.utt, "the model gave a vector that is zero or not finite")
        remarks = "; ".join(filter(None, [utterance.remarks, *more_remarks]))
        return Result(self.key(utterance.source), encode(vector), utterance.centiseconds, remarks, utterance.audio_hash)


def takes_stored_features(model: Extractor, corpus: Corpus) -> bool:
    """Audio comes first, unless there is none or the model cannot take it."""
    return not corpus.wav or (model.front_end.analysis is None and bool(corpus.feats))


def model_sources(
    model: Extractor, data: Path, corpus: Corpus, context: Context, *, stored: bool, channel: str, detection: Detection
) -> Sources:
    """`detection` is what is wanted. Features that the audio would not give again keep the VAD that they have."""
    if not stored:
        return audio_sources(corpus, model.front_end, channel, context, detection)
    check_feature_options(data, model.front_end)
    sources = stored_sources(data, corpus, context)
    if sources.detection == detection:
        return sources
    origin = Origin.read(data)
    if origin and are_from_audio(data, corpus, sources, context):
        audio = audio_sources(corpus, origin.front_end, origin.channel, context, detection)
        items = [source for source in audio.items if source.utt not in sources.unreadable]
        return dataclasses.replace(audio, items=items, reading=sources.reading, unreadable=sources.unreadable)
    require(
        sources.detection is not Detection.TRIM,
        f"{data / VAD} was made for a pretrained model under --vad auto; run steps/compute_vad_decision.sh",
    )
    if sources.detection is Detection.OFF:
        say(f"  note: {data} has features and a VAD of its own, so the speech detector does not check it")
    return sources


def model_jobs(model: Extractor, jobs: Jobs, cuda_cmd: str = "") -> Jobs:
    return jobs.through(cuda_cmd if model.is_neural else "").sharing(model.options.device)


def extract(model: Extractor, sources: Sources, context: Context, label: str) -> Outcome:
    extraction = Extraction.of(model, sources)
    results = cached_map(extraction, sources.items, context, label)
    keys = ((source.utt, extraction.key(source)) for source in sources.items)
    outcome = Outcome.of(results, keys, sources.unreadable)
    outcome.tell(label)
    return outcome
