"""The vectors and the conditions of a store's calibration audio, as it is and degraded, in jobs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxstage.corpus.datadir import Corpus
from voxstage.enrolment.calibration import DEGRADATIONS, SHORT, Sample
from voxstage.enrolment.impostors import MIN_SPEAKERS, check_speakers
from voxstage.errors import BadAudio, Unusable
from voxstage.extractors.base import Extractor
from voxstage.features.frontend import FrontEnd
from voxstage.jobs.cached_map import Computation, Context, Failure, Result, Worker, cached_map
from voxstage.jobs.journal import payloads
from voxstage.jobs.revisions import REVISIONS
from voxstage.kaldi.archives import load_vectors
from voxstage.kaldi.tables import invert
from voxstage.keys import digest
from voxstage.pipeline.extraction import extract, model_sources, takes_stored_features
from voxstage.pipeline.origin import BAD_LIST
from voxstage.pipeline.outcome import AudioOptions, Outcome
from voxstage.pipeline.reader import FeatureReader
from voxstage.pipeline.sources import Source, Sources, audio_sources, estimate_seconds
from voxstage.speech.conditions import Conditions, measure_conditions
from voxstage.training.augmentation import add_copy

# What is degraded: so the time that this adds does not grow with the corpus.
MAX_SPEAKERS, CLIPS, MIN_CLIPS_EACH = 100, 120, 3
FIRST_SECONDS = "speech=5"


@dataclass(frozen=True)
class _Measurement(Computation[Source]):
    kind = "conditions"
    signature = "all"
    front_end: FrontEnd

    def name(self, item: Source) -> str:
        return item.utt

    def keys(self, item: Source) -> Sequence[str]:
        return (digest(REVISIONS["conditions"], item.feats_key),)

    def weights(self, items: Sequence[Source]) -> list[float]:
        return estimate_seconds(items)

    def compute(self, items: Iterator[Source], worker: Worker) -> Iterator[Result | Failure]:
        with FeatureReader(self.front_end) as reader:
            for source in items:
                try:
                    conditions = measure_conditions(reader.samples(source)[0], self.front_end.need_analysis().rate)
                    yield Result(self.keys(source)[0], json.dumps(conditions).encode())
                except Unusable as error:
                    yield Result(self.keys(source)[0], note=str(error))
                except BadAudio as error:
                    yield Failure(source.utt, str(error))
                worker.tick()


def _conditions(sources: Sources, vectors: Outcome, context: Context, label: str) -> dict[str, Conditions]:
    """Of the utterances that have a vector, and speech."""
    measurement = _Measurement(sources.front_end)
    items = [source for source in sources.items if source.utt in vectors.done]
    results = cached_map(measurement, items, context, label)
    outcome = Outcome.of(results, ((source.utt, measurement.keys(source)[0]) for source in items))
    outcome.check(context.logs / BAD_LIST, AudioOptions())
    measured = zip(outcome.done, payloads(outcome.done.values()), strict=True)
    return {utt: Conditions(*json.loads(payload)) for utt, payload in measured}


def _sample(vectors: Outcome, conditions: dict[str, Conditions], corpus: Corpus) -> Sample:
    matrix = load_vectors({utt: vectors.done[utt].location for utt in conditions})
    return Sample(matrix, np.array([corpus.utt2spk[utt] for utt in conditions]), np.array(list(conditions.values())))


def _to_degrade(utt2spk: dict[str, str]) -> dict[str, str]:
    """An even spread of each speaker's utterances, for a choice of speakers that hardly changes with the corpus."""
    groups = invert(utt2spk)
    speakers = sorted(groups, key=digest)[:MAX_SPEAKERS]
    each = max(MIN_CLIPS_EACH, CLIPS // len(speakers))
    return {
        groups[speaker][index]: speaker
        for speaker in speakers
        for index in np.linspace(0, len(groups[speaker]) - 1, each).round().astype(int)
    }


def calibration_samples(
    model: Extractor, data: Path, corpus: Corpus, options: AudioOptions, context: Context
) -> dict[str, Sample]:
    """By variant. The first is the audio as it was given, and the only one if there are just features."""
    stored = takes_stored_features(model, corpus)
    sources = model_sources(
        model, data, corpus, context, stored=stored, channel=options.channel, detection=model.detection
    )
    vectors = extract(model, sources, context, "extract_embeddings")
    vectors.check(context.logs / BAD_LIST, options)
    if stored:
        return {"": _sample(vectors, dict.fromkeys(vectors.done, Conditions(*[np.nan] * 4)), corpus)}
    conditions = _conditions(sources, vectors, context, "conditions")
    samples = {"": _sample(vectors, conditions, corpus)}
    check_speakers(samples[""].speakers)

    chosen = Corpus(_to_degrade({utt: corpus.utt2spk[utt] for utt in conditions}), corpus.wav, corpus.segments)
    chosen.utt2aug = corpus.utt2aug
    copies = Corpus({})
    for name in (*DEGRADATIONS, SHORT):
        add_copy(copies, chosen, "", f"@{name}", name if name == SHORT else f"{FIRST_SECONDS},{name}")
    sources = audio_sources(copies, model.front_end, options.channel, context, model.detection)
    vectors = extract(model, sources, context, "degraded_copies")
    vectors.check(context.logs / BAD_LIST, AudioOptions())
    conditions = _conditions(sources, vectors, context, "degraded_conditions")
    for name in (*DEGRADATIONS, SHORT):
        own = {utt: measured for utt, measured in conditions.items() if utt.endswith(f"@{name}")}
        if len({copies.utt2spk[utt] for utt in own}) >= MIN_SPEAKERS:  # the detector may hear no speech in the rest
            samples[name] = _sample(vectors, own, copies)
    return samples
