"""A folder of audio as a corpus: `<speaker>/**/<file>`, `<language>/**/<file>`, or flat and without labels."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from voxstage.corpus.datadir import Corpus, as_entry
from voxstage.errors import VoxstageError, some
from voxstage.keys import digest

SUFFIXES = (
    *(".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".sph", ".aac", ".aif", ".aiff", ".aifc"),
    *(".au", ".caf", ".w64", ".rf64", ".wma", ".amr", ".3gp", ".mp4", ".webm", ".mka", ".wv"),
)


def audio_files(root: Path, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The parts of each audio file's path below `root`. Links are followed, once; hidden names are left out."""
    if (real := os.path.realpath(root)) in above:
        return
    with os.scandir(root) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing if not entry.name.startswith("."))
    for name, is_folder in entries:
        if is_folder:
            yield from ((name, *parts) for parts in audio_files(root / name, (*above, real)))
        elif name.lower().endswith(SUFFIXES):
            yield (name,)


def as_id(text: str) -> str:
    return re.sub(r"\s", "_", text)


def check_labels(labels: set[str]) -> None:
    """Two labels must not become one when their spaces are replaced."""
    counts = Counter(map(as_id, labels))
    if clashes := sorted(repr(label) for label in labels if counts[as_id(label)] > 1):
        raise VoxstageError(f"the names {some(clashes)} differ only in spaces and underscores; rename one")


def distinct(ids: Sequence[str], paths: Sequence[str]) -> list[str]:
    """The ids, where those that repeat get a suffix made from their path."""
    counts = Counter(ids)
    return [utt if counts[utt] == 1 else f"{utt}-{digest(path)[:8]}" for utt, path in zip(ids, paths, strict=True)]


def _utterance_id(parts: tuple[str, ...]) -> str:
    prefix, stem = "".join(f"{part}-" for part in parts[:-1]), parts[-1].rpartition(".")[0]
    return as_id(stem if stem.startswith(prefix) else prefix + stem)


def read_folder(root: Path, *, languages: bool = False) -> Corpus:
    files = list(audio_files(root))
    if not files:
        raise VoxstageError(f"{root} has no wav.scp, no feats.scp and no audio files ({' '.join(SUFFIXES[:9])} ...)")
    loose = [parts[0] for parts in files if len(parts) == 1]
    if 0 < len(loose) < len(files):
        raise VoxstageError(
            f"{root} has audio in subfolders and also beside them ({some(loose)}); "
            f"move each file into its {'language' if languages else 'speaker'}'s folder"
        )
    check_labels({parts[0] for parts in files if not loose})
    names = ["/".join(parts) for parts in files]
    base = os.path.abspath(root)
    corpus = Corpus({})
    for utt, parts, name in zip(distinct(list(map(_utterance_id, files)), names), files, names, strict=True):
        corpus.wav[utt] = as_entry(os.path.join(base, name))
        depth = 2 if languages else 1  # the folders that name the speaker
        corpus.utt2spk[utt] = as_id("-".join(parts[:depth])) if len(parts) > depth else utt
        if languages and not loose:
            corpus.utt2lang[utt] = as_id(parts[0])
    return corpus
