"""The kinds of thing that steps read and write, each with the way to take its key."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from voxstage.corpus.datadir import TABLE_NAMES, Corpus, is_data_dir, label_tables
from voxstage.corpus.listing import audio_files
from voxstage.corpus.sources import read_corpus
from voxstage.jobs.cached_map import Context
from voxstage.jobs.records import MAX_STAMPS, Probe, Reading
from voxstage.keys import MISSING, content_digest, digest, digest_all
from voxstage.pipeline.digests import file_contents
from voxstage.pipeline.features import FIT, GIVEN
from voxstage.pipeline.origin import FEATS, VAD
from voxstage.pipeline.provenance import VECTORS
from voxstage.pipeline.sources import AUDIO, STORED
from voxstage.runtime.devices import local_gpus
from voxstage.scoring.metadata import label_files
from voxstage.scoring.vectors import AUDIO_FILES

MANIFEST_NAME = re.compile(r"^metadata\.|^spk2|(cuts|supervisions|recordings).*\.json", re.IGNORECASE)
KALDI_SETTINGS = ("*.conf", "conf/*.conf", "delta_opts", "extract.config", "min_chunk_size", "max_chunk_size")
SETTINGS_FILES = ("*config.json", "model.json", "*.yaml", "*.yml", *KALDI_SETTINGS)


def _read_file(path: Path, option: str, context: Context) -> Reading:
    return Reading(content_digest(path) if path.is_file() else MISSING, [path])


def _read_settings(folder: Path, option: str, context: Context) -> Reading:
    files = sorted(chain.from_iterable(map(folder.glob, SETTINGS_FILES)))
    return Reading(
        digest([(path.name, content_digest(path)) for path in files if path.is_file()]),
        [folder, folder / "conf", *files],
    )


def corpus_reading(path: Path, corpus: Corpus) -> Reading:
    value = digest_all(chain.from_iterable(chain([name], table.items()) for name, table in corpus.tables().items()))
    if is_data_dir(path):
        names = *TABLE_NAMES, FEATS, VAD, *corpus.labels, *label_tables(path, "spk")
        return Reading(value, [path, *(path / name for name in names)])
    # A folder's stamp changes with the list of what is in it.
    return Reading(value, list(_folders_in(path)) if path.is_dir() and len(corpus.wav) <= MAX_STAMPS else [])


def _folders_in(root: Path) -> Iterator[str]:
    """With the links in them, which may come to lead to folders, and any manifests and tables."""
    seen = set()
    for folder, below, files in os.walk(root, followlinks=True):
        yield folder
        paths = (os.path.join(folder, name) for name in files)
        yield from (path for path in paths if os.path.islink(path) or MANIFEST_NAME.search(os.path.basename(path)))
        if os.path.realpath(folder) in seen:
            below.clear()
        seen.add(os.path.realpath(folder))


def _read_corpus(path: Path, languages: str, context: Context) -> Reading:
    return corpus_reading(path, read_corpus(path, languages=bool(languages), labels=True, quiet=True))


def _read_labels(folder: Path, option: str, context: Context) -> Reading:
    files = [*label_files(folder), *filter(Path.is_file, [folder / "utt2spk", folder / AUDIO_FILES])]
    return Reading(digest([(path.name, content_digest(path)) for path in files]), [folder, *files])


def _read_sounds(folder: Path, option: str, context: Context) -> Reading:
    names = ["/".join(parts) for parts in audio_files(folder)]
    contents = file_contents([f"{folder}/{name}" for name in names], context)
    return Reading(digest_all((name, contents[f"{folder}/{name}"].key) for name in names))


def _read_gpus(path: Path, device: str, context: Context) -> Reading:
    return Reading(str(bool(local_gpus(device))))


FILE = Probe("file", "{}", _read_file)
SETTINGS = Probe("settings", "the settings in {}", _read_settings)
CORPUS = Probe("corpus", "the tables or the list of files of {}", _read_corpus)  # an option makes it of languages
LABELS = Probe("labels", "the tables of labels in {}", _read_labels)
SOUNDS = Probe("sounds", "the sounds in {}", _read_sounds)
GPUS = Probe("gpus", "the number of GPUs", _read_gpus)  # its option is the device
PROBES = {
    probe.name: probe for probe in (FILE, SETTINGS, CORPUS, LABELS, SOUNDS, GPUS, VECTORS, AUDIO, STORED, FIT, GIVEN)
}
