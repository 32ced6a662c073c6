"""The tables that stand beside a folder's vectors, and the means over speakers or languages."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from voxstage.corpus.datadir import PARTIAL_TABLES, Corpus, is_data_dir, read_locations
from voxstage.corpus.recordings import recordings_of
from voxstage.corpus.training_record import RECORD
from voxstage.corpus.trial_names import audio_paths
from voxstage.errors import VoxstageError, require, some
from voxstage.extractors.base import Extractor
from voxstage.extractors.hub import revision_of
from voxstage.files import write_json, write_lines
from voxstage.kaldi.archives import Loader, encode, write_vectors
from voxstage.kaldi.tables import invert, write_groups, write_table
from voxstage.keys import digest
from voxstage.pipeline.outcome import Outcome
from voxstage.pipeline.provenance import VECTORS
from voxstage.pipeline.recording import Step
from voxstage.scoring.means import group_mean, plain_mean
from voxstage.scoring.vectors import AUDIO_FILES, AUDIO_HASHES, MADE_BY, RECORDINGS, SKIPPED_SPEAKERS, MadeBy, find_scp

TABLES = (
    *("utt2spk", "spk2utt", "utt2lang", "utt2dur", "utt2uniq", "utt2aug", "utt2labeller", "skipped"),
    *(RECORDINGS, AUDIO_HASHES, SKIPPED_SPEAKERS, AUDIO_FILES, MADE_BY, RECORD),
)
LEARNT_FROM = ("utt2spk", "utt2lang", "utt2dur", "utt2uniq", "utt2aug", RECORDINGS, AUDIO_HASHES)


def check_output_folder(directory: Path) -> None:
    require(not is_data_dir(directory), f"{directory} is a data directory, whose tables would be overwritten")


@dataclass(frozen=True)
class Labels:
    """What `write_tables` needs of a corpus."""

    utt2spk: dict[str, str]
    files: dict[str, str]  # for trial keys that name them
    others: dict[str, dict[str, str]]  # tables by their names

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        others = {name: getattr(corpus, name) for name in ("utt2lang", *PARTIAL_TABLES)}
        return cls(corpus.utt2spk, audio_paths(corpus), others | {RECORDINGS: recordings_of(corpus)})


def write_tables(directory: Path, model: Extractor, labels: Labels, outcome: Outcome) -> None:
    speakers = {utt: labels.utt2spk[utt] for utt in outcome.done}
    write_table(directory / "utt2spk", speakers)
    write_groups(directory / "spk2utt", speakers)
    write_table(directory / "utt2dur", {utt: entry.length / 100 for utt, entry in outcome.done.items()})
    write_lines(directory / AUDIO_HASHES, (f"{utt} {entry.audio_hash:x}" for utt, entry in outcome.done.items()))
    write_table(directory / "skipped", outcome.skipped)
    model.training_record().write(directory)
    optional = {
        **{name: {utt: table[utt] for utt in outcome.done if utt in table} for name, table in labels.others.items()},
        SKIPPED_SPEAKERS: {utt: labels.utt2spk[utt] for utt in outcome.skipped},
        AUDIO_FILES: labels.files,
    }
    for name, table in optional.items():
        if table:
            write_table(directory / name, table)
        else:
            (directory / name).unlink(missing_ok=True)
    made_by = MadeBy(
        fingerprint=model.fingerprint,
        precision=model.options.precision,
        extractor=model.name,
        dim=model.dim,
        revision=revision_of(model.path),
        held_out=list(model.held_out),
    )
    write_json(directory / MADE_BY, dataclasses.asdict(made_by))


def mean_files(stem: str, group_by: str) -> list[str]:
    return [f"{group_by}_{stem}.scp", f"{group_by}_{stem}.ark", "num_utts.ark"]


def write_means(
    scp: Path, labels: Mapping[str, str], group_by: str, *, text: bool = False, normalise: bool = True
) -> int:
    """For `d/x.scp`, write `d/<group_by>_x.scp` and `d/num_utts.ark`. Returns the number of groups."""
    locations = read_locations(scp)
    if unlabelled := [utt for utt in locations if utt not in labels]:
        raise VoxstageError(f"{scp} has utterances that utt2{group_by} lacks: {some(unlabelled)}")
    groups = invert({utt: labels[utt] for utt in locations})
    mean_of = group_mean if normalise else plain_mean
    with Loader() as loader:
        means = ((name, mean_of(loader.load(utt, locations[utt]) for utt in utts)) for name, utts in groups.items())
        payloads = ((name, encode(mean, text=text)) for name, mean in means)
        write_vectors(scp.with_name(f"{group_by}_{scp.name}"), payloads)
    write_table(scp.with_name("num_utts.ark"), {name: len(utts) for name, utts in groups.items()})
    return len(groups)


def watch_vectors(step: Step, path: Path) -> str:
    """Note that the step reads these vectors with their tables. Returns a key of all that a back end learns from."""
    scp = find_scp(path)
    vectors = step.reads(scp, probe=VECTORS)
    tables = {name: step.reads(scp.with_name(name)) for name in TABLES}
    if scp.name.startswith(("spk_", "lang_")):
        step.reads(scp.with_name("num_utts.ark"))
    return digest(vectors, *(tables[name] for name in LEARNT_FROM))
