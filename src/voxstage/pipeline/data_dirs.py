"""Writing data directories. Their tables are the user's to change, so no edit is ever lost."""

import dataclasses
import filecmp
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from voxstage.backups import back_up, files_under, install
from voxstage.console import say
from voxstage.corpus.datadir import TABLE_NAMES, Corpus, is_data_dir, read_data_dir
from voxstage.corpus.editing import TABLES, Tables
from voxstage.errors import counted, require
from voxstage.features.frontend import FrontEnd
from voxstage.files import copy_file
from voxstage.jobs.cache import Cache
from voxstage.jobs.journal import is_cached
from voxstage.keys import MISSING, content_digest, key_of
from voxstage.pipeline.origin import FEATS, VAD, Origin, computed_tables, recorded_front_end
from voxstage.pipeline.provenance import by_archive
from voxstage.pipeline.recording import Step
from voxstage.pipeline.sources import Source, estimate_seconds
from voxstage.pipeline.trained import drafted

ALL_TABLES = (*TABLES, "spk2utt")
WithAudio = Annotated[Path, "a data directory with audio"]
Target = Annotated[Path, "the data directory to write"]


def describe(corpus: Corpus) -> str:
    if all(utt == speaker for utt, speaker in corpus.utt2spk.items()):
        return f"{counted(len(corpus.utt2spk), 'utterance')} without speaker labels"
    return f"{counted(len(corpus.utt2spk), 'utterance')} of {counted(len(set(corpus.utt2spk.values())), 'speaker')}"


def prepare_tables(step: Step, corpus: Corpus, front_end: FrontEnd | None) -> str:
    """Into the step's folder; `front_end` is that of the corpus's features, if it has any. Returns the summary.

    Edited tables stand for as long as the corpus is the same. Then they are backed up, and written anew.
    """
    data = step.directory
    step.key = key_of(front_end)
    last = {output.path: output for output in step.last_outputs()}
    with drafted(step) as draft:
        corpus.write(draft)
        names = files_under(draft)
        wanted = dict.fromkeys(TABLE_NAMES, MISSING) | {name: content_digest(draft / name) for name in names}
        edited = [name for name, output in last.items() if not step.is_as_written(output)]
        is_same = step.previous is not None and step.previous.key == step.key
        is_same &= wanted == {name: output.value for name, output in last.items()}
        if is_same and edited and is_data_dir(data) and not step.force:
            step.outputs = step.last_outputs()
            say(f"  your edits of {data} are kept; to prepare it anew, delete that folder")
            return f"{describe(corpus)}, before your edits of {', '.join(edited)}"
        # A table that this step has never written is someone else's, unless it is a list of our own features.
        others = wanted.keys() - last.keys() - set(computed_tables(data))
        edited += [name for name in sorted(others) if not _is_same(draft / name, data / name)]
        summary = describe(corpus)
        if edited := [name for name in edited if (data / name).exists()]:
            backup = back_up(data, {*ALL_TABLES, *wanted, *last})
            say(f"  {data} is prepared anew. Your edits of {', '.join(edited)} are kept in {backup}")
            summary += f" (your edited tables are now in {backup})"
        obsolete = {*TABLE_NAMES, *last, *((FEATS, VAD) if front_end else ())} - set(names)
        for name in obsolete:
            (data / name).unlink(missing_ok=True)
        if front_end:
            Origin(front_end).write(data)
            _register(data, [corpus.feats, corpus.vad])
        for name in names:
            copy_file(draft / name, data / name)
    step.wrote(*wanted, editable=True)
    return summary


def _is_same(new: Path, old: Path) -> bool:
    return new.exists() and old.exists() and filecmp.cmp(new, old, shallow=False)


def _register(data: Path, scps: Iterable[dict[str, str]]) -> None:
    """So that `voxstage clean` leaves what this directory points to, wherever the directory lies."""
    roots = {Path(archive).parents[2] for table in scps for archive in by_archive(table) if is_cached(archive)}
    for root in filter(Path.is_dir, roots):
        with suppress(OSError):  # it may be someone else's
            Cache.find(data, root=root).register()


def _install(
    write: Callable[[Path], None], target: Path, *, own_tables: Iterable[str], superseded: Sequence[str]
) -> None:
    with tempfile.TemporaryDirectory(prefix="voxstage-") as draft:
        write(Path(draft))
        whole = {*ALL_TABLES, *own_tables}
        install(Path(draft), target, what="the data directory", whole=whole, superseded=superseded)


def write_corpus(corpus: Corpus, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    _install(corpus.write, target, own_tables=corpus.labels, superseded=TABLE_NAMES)
    for note in corpus.notes:
        say(f"  note: {note}")
    say(f"{target}: {describe(corpus)}")


def extra_names(option: str, tables: Tables) -> list[str]:
    """The words of --extra-files, but for the tables that are carried anyway."""
    names = [name for name in option.split() if name not in {*ALL_TABLES, *tables.content}]
    require(not any("/" in name for name in names), "--extra-files takes names of files in the data directory")
    return names


def write_derived(
    tables: Tables,
    target: Path,
    sources: Sequence[Path],
    *,
    files: Mapping[str, bytes] | None = None,
    back_up_old: bool = True,
) -> None:
    """A part, a union or a copy of the sources, with what they record of their features. `files` are no tables."""

    def write(folder: Path) -> None:
        tables.write(folder)
        for name, content in (files or {}).items():
            (folder / name).write_bytes(content)

    require(all(target.resolve() != source.resolve() for source in sources), f"{target} is also the input")
    if back_up_old and target.exists():
        _install(write, target, own_tables=[*tables.content, *(files or {})], superseded=ALL_TABLES)
    else:
        write(target)
    _register(target, [tables.content.get(name, {}) for name in (FEATS, VAD)])
    origins = {_origin(source) for source in sources}
    if len(origins) == 1:
        origin = origins.pop()
        if tables.content.keys() & {FEATS, VAD} or not origin.stored:
            origin.write(target)
    elif tables.content.keys() & {FEATS, VAD}:
        front_ends = {origin.front_end for origin in origins}
        Origin(front_ends.pop() if len(front_ends) == 1 else FrontEnd(None)).write(target)


def write_copy(tables: Tables, target: Path, source: Path, files: Mapping[str, bytes] | None = None) -> None:
    write_derived(tables, target, [source], files=files)
    say(f"{target}: {counted(len(tables.utt2spk), 'utterance')}")


def _origin(data: Path) -> Origin:
    front_end = recorded_front_end(data)
    return dataclasses.replace(Origin.read(data) or Origin(front_end), front_end=front_end)


def durations(data: Path, tables: Tables) -> dict[str, float]:
    """In seconds or in frames."""
    for name in ("utt2dur", "utt2num_frames"):
        if tables.content.get(name, {}).keys() >= tables.utt2spk.keys():
            return {utt: float(value) for utt, value in tables.content[name].items()}
    corpus = read_data_dir(data)
    sources = [Source(utt, audio=audio) for utt, audio in corpus.audio()]
    sources = sources or [Source(utt, feats=location) for utt, location in corpus.feats.items()]
    estimates = zip((source.utt for source in sources), estimate_seconds(sources), strict=True)
    return dict.fromkeys(tables.utt2spk, 0.0) | dict(estimates)
