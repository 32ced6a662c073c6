"""The tables that stand beside a folder's vectors, and the means over speakers or languages."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from voxstage.corpus.datadir import Corpus, is_data_dir, read_locations
from voxstage.errors import VoxstageError, require, some
from voxstage.extractors.base import Extractor
from voxstage.extractors.hub import revision_of
from voxstage.files import write_json
from voxstage.kaldi.archives import Loader, encode, write_vectors
from voxstage.kaldi.tables import invert, write_groups, write_table
from voxstage.keys import digest
from voxstage.pipeline.outcome import Outcome
from voxstage.pipeline.provenance import VECTORS
from voxstage.pipeline.recording import Step
from voxstage.scoring.means import group_mean
from voxstage.scoring.vectors import AUDIO_FILES, MADE_BY, SKIPPED_SPEAKERS, MadeBy, find_scp

TABLES = ("utt2spk", "spk2utt", "utt2lang", "utt2dur", "skipped", SKIPPED_SPEAKERS, AUDIO_FILES, MADE_BY)


def check_output_folder(directory: Path) -> None:
    require(not is_data_dir(directory), f"{directory} is a data directory, whose tables would be overwritten")


def labels_only(corpus: Corpus) -> Corpus:
    """What `write_tables` needs of it."""
    return Corpus(corpus.utt2spk, {} if corpus.segments else corpus.wav, utt2lang=corpus.utt2lang)


def write_tables(directory: Path, model: Extractor, labels: Corpus, outcome: Outcome) -> None:
    speakers = {utt: labels.utt2spk[utt] for utt in outcome.done}
    write_table(directory / "utt2spk", speakers)
    write_groups(directory / "spk2utt", speakers)
    write_table(directory / "utt2dur", {utt: entry.length / 100 for utt, entry in outcome.done.items()})
    write_table(directory / "skipped", outcome.skipped)
    optional = {
        "utt2lang": {utt: labels.utt2lang[utt] for utt in outcome.done if utt in labels.utt2lang},
        SKIPPED_SPEAKERS: {utt: labels.utt2spk[utt] for utt in outcome.skipped},
        AUDIO_FILES: {utt: entry for utt, entry in labels.wav.items() if not entry.endswith("|")},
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


def write_means(scp: Path, labels: Mapping[str, str], group_by: str, *, text: bool = False) -> int:
    """For `d/x.scp`, write `d/<group_by>_x.scp` and `d/num_utts.ark`. Returns the number of groups."""
    locations = read_locations(scp)
    if unlabelled := [utt for utt in locations if utt not in labels]:
        raise VoxstageError(f"{scp} has utterances that utt2{group_by} lacks: {some(unlabelled)}")
    groups = invert({utt: labels[utt] for utt in locations})
    with Loader() as loader:
        means = ((name, group_mean(loader.load(utt, locations[utt]) for utt in utts)) for name, utts in groups.items())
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
    return digest(vectors, tables["utt2spk"], tables["utt2lang"], tables["utt2dur"])
