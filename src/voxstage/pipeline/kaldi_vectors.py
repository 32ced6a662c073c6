"""Vectors as Kaldi's extraction scripts leave them, in their three stages: extract, join, average."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from voxstage.corpus.datadir import Corpus, read_data_dir, read_locations
from voxstage.corpus.split import balanced_ranges
from voxstage.errors import VoxstageError, counted, require, some
from voxstage.extractors.base import Extractor
from voxstage.files import write_lines
from voxstage.jobs.cached_map import uncached
from voxstage.jobs.options import Jobs
from voxstage.kaldi.archives import Loader, encode, write_vectors
from voxstage.pipeline.extraction import Extraction, extract, model_jobs
from voxstage.pipeline.origin import BAD_LIST, check_feature_options
from voxstage.pipeline.outcome import AudioOptions, Outcome
from voxstage.pipeline.recording import Step
from voxstage.pipeline.sources import STORED, Sources, stored_sources
from voxstage.pipeline.vector_folder import TABLES, Labels, check_output_folder, mean_files, write_means, write_tables

Data = Annotated[Path, "a data directory with feats.scp and vad.scp"]
Stage = Annotated[int, "0 extracts, 1 joins, 2 averages"]


@dataclass(frozen=True)
class Layout:
    stem: str  # of the files' names
    noun: str
    log: str
    text: bool  # whether the archives are
    normalises_means: bool

    @property
    def scp(self) -> str:
        return f"{self.stem}.scp"


IVECTORS = Layout("ivector", "i-vector", "extract_ivectors", text=True, normalises_means=True)
XVECTORS = Layout("xvector", "x-vector", "extract", text=False, normalises_means=False)


@dataclass(frozen=True)
class StagedExtraction:
    step: Step
    data: Path
    corpus: Corpus
    sources: Sources
    jobs: Jobs

    @classmethod
    def of(cls, step: Step, data: Path, jobs: Jobs, *, needs_languages: bool = False) -> Self:
        check_output_folder(step.directory)
        corpus = read_data_dir(data, needs_languages=needs_languages)
        step.reads_labels(data, corpus)
        sources = stored_sources(data, corpus, step.context(jobs))
        step.reads(data, probe=STORED, reading=sources.reading)
        step.recheck = sources.has_opaque_pipes
        return cls(step, data, corpus, sources, jobs)

    def run(self, model: Extractor, layout: Layout, stage: int, group_by: str | None, audio: AudioOptions) -> str:
        """`group_by` is spk, lang, or None for no means. Returns the summary."""
        step = self.step
        scp = step.directory / layout.scp
        step.reads_model(model)
        check_feature_options(self.data, model.front_end)
        if stage > 0 and (absent := uncached(Extraction.of(model, self.sources), self.sources.items, step.cache)):
            vectors = counted(len(absent), f"{layout.noun} is", f"{layout.noun}s are")
            names = some(source.utt for source in absent)
            raise VoxstageError(f"{vectors} missing or stale ({names}); start from --stage 0")
        context = dataclasses.replace(step.context(model_jobs(model, self.jobs)), force=step.force and stage <= 0)
        outcome = extract(model, self.sources, context, layout.log)
        if stage <= 1 and outcome.may_replace(scp, audio):
            scp.unlink(missing_ok=True)
            write_tables(step.directory, model, Labels.of(self.corpus), outcome)
            step.wrote(*_write_shards(step.directory, layout, outcome, self.jobs.count), *TABLES)
        outcome.check(step.directory / BAD_LIST, audio)
        require(read_locations(scp).keys() == outcome.done.keys(), f"{scp} is missing or stale; start from --stage 1")
        step.wrote(layout.scp)
        if stage <= 2 and group_by:
            labels = self.corpus.utt2lang if group_by == "lang" else self.corpus.utt2spk
            write_means(scp, labels, group_by, text=layout.text, normalise=layout.normalises_means)
            step.wrote(*mean_files(layout.stem, group_by))
        return (
            f"{counted(len(outcome.done), layout.noun)} ({outcome.computed} computed), {len(outcome.skipped)} skipped"
        )


def _write_shards(directory: Path, layout: Layout, outcome: Outcome, count: int) -> list[str]:
    """The archives `<stem>.N.ark` with their scp files, joined into one. Returns the names."""
    utts = list(outcome.done)
    names = []
    lines = []
    with Loader() as loader:
        for number, span in enumerate(balanced_ranges([1.0] * len(utts), count), 1):
            scp = directory / f"{layout.stem}.{number}.scp"
            vectors = ((utt, loader.load(utt, outcome.done[utt].location)) for utt in utts[span.start : span.stop])
            write_vectors(scp, ((utt, encode(vector, text=layout.text)) for utt, vector in vectors))
            lines += scp.read_text("utf-8").splitlines()
            names += [scp.name, scp.with_suffix(".ark").name]
    write_lines(directory / layout.scp, lines)
    for old in directory.iterdir():
        if re.fullmatch(rf"{layout.stem}\.\d+\.(ark|scp)", old.name) and old.name not in names:
            old.unlink()
    return names
