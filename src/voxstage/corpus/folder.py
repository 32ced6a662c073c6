"""A folder of audio as a corpus: `<speaker>/**/<file>`, `<language>/**/<file>`, or flat and without labels."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from voxstage.corpus.datadir import Corpus
from voxstage.corpus.listing import Listing, Parts
from voxstage.errors import VoxstageError, some
from voxstage.keys import digest
from voxstage.names import as_id, normal_form

SPLIT = re.compile(r"train(ing)?|valid(ation)?|val|dev|test(ing)?|eval(uation)?|enroll?(ment)?", re.IGNORECASE)


def check_labels(labels: Iterable[str]) -> None:
    """Two labels must not become one when their spaces are replaced."""
    names = set(map(normal_form, labels))
    counts = Counter(map(as_id, names))
    if clashes := sorted(repr(name) for name in names if counts[as_id(name)] > 1):
        raise VoxstageError(f"the names {some(clashes)} differ only in spaces and underscores; rename one")


def distinct(ids: Sequence[str], paths: Sequence[str]) -> list[str]:
    """The ids, where those that repeat get a suffix made from their path."""
    counts = Counter(ids)
    return [utt if counts[utt] == 1 else f"{utt}-{digest(path)[:8]}" for utt, path in zip(ids, paths, strict=True)]


def _utterance_id(parts: Parts) -> str:
    prefix = "".join(f"{part}-" for part in parts[:-1])
    stem = parts[-1].rpartition(".")[0] or parts[-1]
    return as_id(stem if stem.startswith(prefix) else prefix + stem)


def is_in_splits(files: Sequence[Parts]) -> bool:
    """Whether the top folders are train/, test/ and the like, and so name no speakers."""
    return all(len(parts) > 1 for parts in files) and all(map(SPLIT.fullmatch, {parts[0] for parts in files}))


def read_folder(root: Path, *, languages: bool = False) -> Corpus:
    return folder_corpus(Listing.of(root), languages=languages)


def folder_corpus(listing: Listing, *, languages: bool) -> Corpus:
    root, files = listing.root, listing.audio
    if not files:
        raise VoxstageError(". ".join([f"{root} has no wav.scp, no feats.scp and no audio files", *listing.notes()]))
    has_splits = is_in_splits(files)
    below = [parts[1:] for parts in files] if has_splits else files
    loose = ["/".join(parts) for parts, own in zip(files, below, strict=True) if len(own) == 1]
    if 0 < len(loose) < len(files):
        raise VoxstageError(
            f"{root} has audio in subfolders and also beside them ({some(loose)}); "
            f"move each file into its {'language' if languages else 'speaker'}'s folder"
        )
    check_labels({parts[0] for parts in below if not loose})
    names = ["/".join(parts) for parts in files]
    base = os.path.abspath(root)
    depth = 2 if languages else 1  # the folders that name the speaker
    ids = distinct(list(map(_utterance_id, files)), names)
    corpus = Corpus({}, notes=listing.notes())
    for utt, parts, name in zip(ids, below, names, strict=True):
        corpus.wav[utt] = os.path.join(base, name)
        corpus.utt2spk[utt] = as_id("-".join(parts[:depth])) if len(parts) > depth else utt
        if languages and not loose:
            corpus.utt2lang[utt] = as_id(parts[0])
    if has_splits:
        corpus.labels["utt2split"] = {utt: parts[0] for utt, parts in zip(ids, files, strict=True)}
        splits = some(sorted({parts[0] for parts in files}))
        corpus.notes.append(f"the top folders of {root} ({splits}) are taken for splits; name one to use it alone")
    return corpus
