"""feats.scp and vad.scp of a data directory, through the cache."""

import dataclasses
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from voxstage.backups import back_up
from voxstage.console import say
from voxstage.corpus.datadir import TABLE_NAMES, Corpus, read_data_dir, read_locations
from voxstage.errors import BadAudio, require
from voxstage.features.frontend import FrontEnd
from voxstage.features.spectra import Fbank
from voxstage.jobs.cached_map import Computation, Context, Failure, Result, Results, Worker, cached_map
from voxstage.jobs.journal import is_cached
from voxstage.jobs.records import Probe, Reading
from voxstage.kaldi.archives import encode_in_parts
from voxstage.kaldi.tables import write_table
from voxstage.keys import key_of
from voxstage.pipeline.durations import update_utt2dur
from voxstage.pipeline.origin import BAD_LIST, FEATS, ORIGIN, VAD, Origin, read_bad_list, recorded_front_end
from voxstage.pipeline.outcome import AudioOptions, Outcome
from voxstage.pipeline.provenance import by_archive, cached_keys
from voxstage.pipeline.reader import FeatureReader
from voxstage.pipeline.sources import (
    Source,
    Sources,
    audio_sources,
    column_sources,
    estimate_seconds,
    has_energy_column,
    plain_files,
)
from voxstage.speech.detection import Detection


def _key(source: Source, table: str) -> str:
    return source.feats_key if table == FEATS else source.vad_key


@dataclass(frozen=True)
class Analysis(Computation[Source]):
    """Features, voicing decisions or both. An entry's length is its number of frames."""

    kind = "features"
    front_end: FrontEnd
    tables: tuple[str, ...]
    detection: Detection

    @property
    def signature(self) -> str:
        return key_of(self.front_end.analysis)

    def name(self, item: Source) -> str:
        return item.utt

    def keys(self, item: Source) -> Sequence[str]:
        return [_key(item, table) for table in self.tables]

    def weights(self, items: Sequence[Source]) -> list[float]:
        return estimate_seconds(items)

    def compute(self, items: Iterator[Source], worker: Worker) -> Iterator[Result | Failure]:
        from threadpoolctl import threadpool_limits

        # More threads would gain nothing on products this small, and would make the rounding depend on nj.
        with threadpool_limits(1), FeatureReader(self.front_end, self.detection) as reader:
            for source, features in reader.each(items):
                if isinstance(features, BadAudio):
                    yield Failure(source.utt, str(features))
                else:
                    for table in self.tables:
                        values = features.frames if table == FEATS else features.voiced
                        yield Result(_key(source, table), encode_in_parts(values), len(values), features.remarks)
                worker.tick()


def wanted_sources(data: Path, corpus: Corpus, origin: Origin, tables: Sequence[str], context: Context) -> Sources:
    """What these tables are computed from. The VAD alone goes by the features, if they hold the energy."""
    if FEATS in tables:
        return audio_sources(corpus, origin.front_end, origin.channel, context, origin.detection)
    require(bool(corpus.feats), f"{data / FEATS} is missing or empty; run steps/make_mfcc.sh first")
    if has_energy_column(origin.front_end):
        sources = column_sources(data, corpus, origin.front_end.vad, context)
        return dataclasses.replace(sources, front_end=origin.front_end)
    require(bool(corpus.wav), f"the features in {data} have no energy for the VAD, so it needs a wav.scp or a vad.scp")
    sources = audio_sources(corpus, origin.front_end, origin.channel, context)
    return dataclasses.replace(sources, items=[source for source in sources.items if source.utt in corpus.feats])


@dataclass(frozen=True)
class Update:
    """Bringing feats.scp, vad.scp or both up to date."""

    data: Path
    front_end: FrontEnd
    tables: tuple[str, ...]
    options: AudioOptions
    edited: Sequence[str]  # the tables that have changed since they were computed
    detection: Detection = Detection.OFF  # only for both tables at once
    write_utt2dur: bool = False

    def run(self, context: Context, label: str) -> tuple[Outcome, bool]:
        """Also gives whether only running the data's pipes can show that they are up to date."""
        origin = Origin(self.front_end, self.options.channel, self.tables, detection=self.detection)
        corpus = read_data_dir(self.data, features=FEATS not in self.tables, needs_languages=False)
        sources = wanted_sources(self.data, corpus, origin, self.tables, context)
        earlier = _earlier_failures(self.data, corpus) if FEATS not in self.tables else {}
        del corpus  # of a million utterances
        results = cached_map(Analysis(self.front_end, self.tables, self.detection), sources.items, context, label)
        outcome = self._outcome(results, sources, self.tables[0])
        outcome.tell(label)
        if outcome.may_replace(self.data / self.tables[0], self.options):
            self._publish(origin, sources, results, outcome)
        try:
            outcome.check(self.data / BAD_LIST, self.options)
        finally:
            if earlier:
                write_table(self.data / BAD_LIST, earlier | outcome.unreadable)
        return outcome, sources.has_opaque_pipes

    @staticmethod
    def _outcome(results: Results, sources: Sources, table: str) -> Outcome:
        return Outcome.of(results, ((source.utt, _key(source, table)) for source in sources.items))

    def _publish(self, origin: Origin, sources: Sources, results: Results, outcome: Outcome) -> None:
        outcomes = {table: self._outcome(results, sources, table) for table in self.tables[1:]}
        outcomes[self.tables[0]] = outcome
        undone = [name for name in self.tables if name in self.edited and not outcomes[name].is_in(self.data / name)]
        if not (self.tables == (FEATS,) and self._retire_vad(sources)):
            back_up_users_tables(self.data, self.tables, undone)
        before = Origin.read(self.data)
        kept = [name for name in before.computed if (self.data / name).exists()] if before else []
        channel = before.channel if before and FEATS not in self.tables and FEATS in kept else origin.channel
        # No table is ever found beside the options of other features.
        if before is None or before.front_end != origin.front_end:
            for table in self.tables:
                (self.data / table).unlink(missing_ok=True)
        detection = before.detection if before and VAD not in self.tables and VAD in kept else origin.detection
        if before and before.detection != detection:
            (self.data / VAD).unlink(missing_ok=True)
        Origin(origin.front_end, channel, tuple(sorted({*kept, *self.tables})), detection=detection).write(self.data)
        for table in self.tables:
            outcomes[table].write_scp(self.data / table)
        if FEATS in self.tables:
            write_table(self.data / "utt2num_frames", {utt: entry.length for utt, entry in outcome.done.items()})
        if self.write_utt2dur:
            self._write_utt2dur(sources, outcome)

    def _write_utt2dur(self, sources: Sources, outcome: Outcome) -> None:
        analysis = self.front_end.analysis
        assert isinstance(analysis, Fbank)
        shift = self.front_end.seconds(1)
        overhang = analysis.size / analysis.rate - shift / 2 if analysis.snip_edges else 0
        framed = {utt: entry.length * shift + overhang for utt, entry in outcome.done.items()}
        update_utt2dur(self.data, sources.items, framed, shift)

    def _retire_vad(self, sources: Sources) -> bool:
        """Voicing decisions must not outlive their features. Returns whether these change, and were backed up."""
        locations = read_locations(self.data / FEATS)
        before = cached_keys(locations)
        if all(before.get(source.utt) == source.feats_key for source in sources.items if source.utt in locations):
            return False
        backup = back_up(self.data, [FEATS, VAD, "conf"], as_kaldi=True)
        if (self.data / VAD).exists():
            (self.data / VAD).unlink()
            say(f"  the features change, so vad.scp moves to {backup}; run steps/compute_vad_decision.sh again")
        return True


def back_up_users_tables(data: Path, tables: Sequence[str], edited: Sequence[str]) -> None:
    """Before they are replaced: those that were edited, or point anywhere but into a cache, are the user's."""
    for name in tables:
        if name in edited or not all(map(is_cached, by_archive(read_locations(data / name)))):
            backup = back_up(data, [FEATS, VAD, "conf"], as_kaldi=True)
            say(f"  {data / name} is not as this step wrote it, and is replaced; a copy is in {backup}")
            return


def _earlier_failures(data: Path, corpus: Corpus) -> dict[str, str]:
    return {utt: reason for utt, reason in read_bad_list(data).items() if utt not in corpus.feats}


def with_archives(sources: Sources, context: Context) -> list[Source]:
    """The sources as archive locations, for work that reads them many times. Freed features are computed again."""
    if not sources.items or not sources.items[0].audio:
        return sources.items
    unforced = dataclasses.replace(context, force=False)
    analysis = Analysis(sources.front_end, (FEATS, VAD), sources.detection)
    results = cached_map(analysis, sources.items, unforced, "features")
    for utt, reason in results.failures.items():
        raise BadAudio(f"{utt}: {reason}")
    return [
        source._replace(
            feats=results.entries[source.feats_key].location, vad=results.entries[source.vad_key].location, audio=None
        )
        for source in sources.items
    ]


def uses_own_features(data: Path, use_feats: bool) -> bool:
    """Audio comes first, since the options of its features are then certain."""
    return use_feats or not (data / "wav.scp").exists()


def given_front_end(data: Path, fallback: FrontEnd) -> FrontEnd:
    """That of a data directory's own features. Unless they came with a vad.scp, the VAD is the fallback's."""
    recorded = recorded_front_end(data)
    origin = Origin.read(data)
    came_with_vad = (data / VAD).exists() and not (origin and VAD in origin.computed)
    return FrontEnd(recorded.analysis, recorded.vad if came_with_vad else fallback.vad)


def _read_given(data: Path, use_feats: str, context: Context) -> Reading:
    if not uses_own_features(data, bool(use_feats)):
        return Reading("audio", [data / "wav.scp"])
    return Reading(key_of(given_front_end(data, FrontEnd(None))))


def _read_fit(data: Path, names: str, context: Context) -> Reading:
    """Whether the tables hold what each utterance that is now listed would give. Users may drop or replace entries."""
    origin = Origin.read(data)
    if origin is None or not origin.stored:
        return Reading(FITS if origin else "unknown")
    tables = names.split()
    bad = read_bad_list(data)
    corpus = read_data_dir(data, features=FEATS not in tables, needs_languages=False)
    sources = wanted_sources(data, corpus, origin, tables, context).items
    del corpus
    for table in tables:  # one at a time, since each may list a million utterances
        if misfit := _first_misfit(data / table, sources, bad):
            return Reading(misfit)
    files = plain_files(sources)
    if files is None:
        return Reading(FITS)
    own = (data / name for name in (*TABLE_NAMES, FEATS, VAD, ORIGIN, BAD_LIST))
    archives = (archive for name in (FEATS, VAD) for archive in by_archive(read_locations(data / name)))
    return Reading(FITS, [*files, *own, *archives])


def _first_misfit(scp: Path, sources: Sequence[Source], bad: Container[str]) -> str | None:
    """An utterance whose entry is wrong or absent, or that has features and is no longer listed."""
    locations = read_locations(scp)
    keys = cached_keys(locations)
    for source in sources:
        wanted = _key(source, scp.name)
        is_listed = locations.pop(source.utt, None) is not None
        fits = keys.get(source.utt, wanted) == wanted if is_listed else source.utt in bad
        if not fits:
            return source.utt
    return next(iter(locations), None) if scp.name == FEATS else None


FITS = "every utterance fits"
FIT = Probe("fit", "the audio or the archives of {}", _read_fit)  # its option names the tables
GIVEN = Probe("given", "the feature options of {}", _read_given)  # its option is not empty for --use-feats
