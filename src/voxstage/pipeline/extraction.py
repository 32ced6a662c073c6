"""One vector for each utterance, from any model, through the cache."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.datadir import Corpus
from voxstage.errors import BadAudio, Unusable
from voxstage.extractors.base import Extractor
from voxstage.extractors.registry import ModelReference
from voxstage.features.frontend import FrontEnd
from voxstage.jobs.cached_map import Computation, Context, Failure, Result, Worker, cached_map
from voxstage.jobs.options import Jobs
from voxstage.jobs.revisions import REVISIONS
from voxstage.kaldi.archives import encode
from voxstage.keys import digest
from voxstage.pipeline.origin import check_feature_options
from voxstage.pipeline.outcome import Outcome
from voxstage.pipeline.reader import FeatureReader
from voxstage.pipeline.sources import Source, Sources, audio_sources, estimate_seconds, stored_sources
from voxstage.runtime.devices import local_gpus, resolve_device


class _Waiting(NamedTuple):
    """An utterance whose vector the model has yet to give."""

    source: Source
    centiseconds: int
    remarks: str


@dataclass(frozen=True)
class Extraction(Computation[Source]):
    """An entry's length is its utterance's, in centiseconds."""

    kind = "vectors"
    model: ModelReference
    made_by: str
    front_end: FrontEnd  # for the sources that are audio

    @classmethod
    def of(cls, model: Extractor, sources: Sources) -> "Extraction":
        made_by = digest(REVISIONS["vectors"], model.fingerprint, model.options.precision)
        return cls(ModelReference.of(model), made_by, sources.front_end)

    @property
    def signature(self) -> str:
        return self.made_by

    def name(self, item: Source) -> str:
        return item.utt

    def key(self, item: Source) -> str:
        return digest(self.made_by, item.feats_key, item.vad_key)

    def keys(self, item: Source) -> Sequence[str]:
        return (self.key(item),)

    def weights(self, items: Sequence[Source]) -> list[float]:
        return estimate_seconds(items)

    def compute(self, items: Iterator[Source], worker: Worker) -> Iterator[Result | Failure]:
        model = self.model.open()
        device = resolve_device(model.options.device, worker.number)
        print(f"extracting with {model.kind} on {device}", flush=True)
        waiting: deque[_Waiting] = deque()
        rejected: list[Result | Failure] = []

        def inputs(reader: FeatureReader) -> Iterator[Array]:
            for source, features in reader.each(items, ahead=device != "cpu"):
                if isinstance(features, BadAudio):
                    rejected.append(Failure(source.utt, str(features)))
                    worker.tick()
                    continue
                try:
                    prepared = [model.prepare(features.frames, features.voiced)]
                except Unusable as error:
                    rejected.append(Result(self.key(source), note=str(error)))
                    worker.tick()
                    continue
                seconds = model.front_end.seconds(len(features.frames))
                waiting.append(_Waiting(source, round(100 * seconds), features.remarks))
                del features  # of a long recording, only the model's input stays in memory
                yield prepared.pop()

        with FeatureReader(self.front_end) as reader:
            for vector in model.embed(inputs(reader), device):
                yield self._result(waiting.popleft(), vector, model.remark)
                worker.tick()
                while rejected:
                    yield rejected.pop()
        yield from rejected

    def _result(self, utterance: _Waiting, vector: Array, remark: str) -> Result | Failure:
        if not (np.isfinite(vector).all() and vector.any()):
            return Failure(utterance.source.utt, "the model gave a vector that is zero or not finite")
        remarks = "; ".join(filter(None, [utterance.remarks, remark]))
        return Result(self.key(utterance.source), encode(vector), utterance.centiseconds, remarks)


def takes_stored_features(model: Extractor, corpus: Corpus) -> bool:
    """Audio comes first, unless there is none or the model cannot take it."""
    return not corpus.wav or (model.front_end.analysis is None and bool(corpus.feats))


def model_sources(
    model: Extractor, data: Path, corpus: Corpus, context: Context, *, stored: bool, channel: str
) -> Sources:
    if not stored:
        return audio_sources(corpus, model.front_end, channel, context)
    check_feature_options(data, model.front_end)
    return stored_sources(data, corpus, context)


def model_jobs(model: Extractor, jobs: Jobs, cuda_cmd: str = "") -> Jobs:
    return jobs.through(cuda_cmd if model.is_neural else "").sharing(local_gpus(model.options.device))


def extract(model: Extractor, sources: Sources, context: Context, label: str) -> Outcome:
    extraction = Extraction.of(model, sources)
    results = cached_map(extraction, sources.items, context, label)
    keys = ((source.utt, extraction.key(source)) for source in sources.items)
    outcome = Outcome.of(results, keys, sources.unreadable)
    outcome.tell(label)
    return outcome
