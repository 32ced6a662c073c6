"""The record of what a training hears."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from voxstage.corpus.datadir import Corpus
from voxstage.corpus.training_record import TrainingRecord
from voxstage.errors import BadAudio
from voxstage.features.audio_hash import audio_hash
from voxstage.features.frontend import FrontEnd
from voxstage.jobs.cached_map import Computation, Context, Failure, Result, Worker, cached_map
from voxstage.jobs.revisions import REVISIONS
from voxstage.keys import digest
from voxstage.pipeline.reader import FeatureReader
from voxstage.pipeline.sources import Source, estimate_seconds

LIGHT_UTTERANCES = 2000  # whose stored features are read in about the time that starting jobs takes


@dataclass(frozen=True)
class _Hashes(Computation[Source]):
    kind = "digests"
    signature = "audio"
    front_end: FrontEnd

    def name(self, item: Source) -> str:
        return item.utt

    def keys(self, item: Source) -> Sequence[str]:
        return (digest(REVISIONS["audio_hashes"], item.feats_key),)

    def weights(self, items: Sequence[Source]) -> list[float]:
        return estimate_seconds(items)

    def is_light(self, items: Sequence[Source]) -> bool:
        return len(items) <= LIGHT_UTTERANCES and items[0].audio is None

    def compute(self, items: Iterator[Source], worker: Worker) -> Iterator[Result | Failure]:
        with FeatureReader(self.front_end) as reader:
            for source, features in reader.each(items):
                if isinstance(features, BadAudio):
                    yield Failure(source.utt, str(features))
                else:
                    yield Result(self.keys(source)[0], note=format(audio_hash(features.frames), "x"))
                worker.tick()


def training_record(sources: Sequence[Source], labels: Corpus, front_end: FrontEnd, context: Context) -> TrainingRecord:
    """Of these utterances. Augmented copies are known by their originals, where those are among them."""
    utts = {source.utt for source in sources}
    copies = {utt for utt, original in labels.utt2uniq.items() if original != utt and original in utts}
    originals = [source for source in sources if source.utt not in copies]
    results = cached_map(_Hashes(front_end), originals, context, "hash_audio")
    for utt, reason in results.failures.items():
        raise BadAudio(f"{utt}: {reason}")
    speakers = (labels.utt2spk[source.utt] for source in originals if labels.utt2spk[source.utt] != source.utt)
    return TrainingRecord.of((entry.note for entry in results.entries.values()), speakers)
