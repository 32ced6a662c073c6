"""The kinds of thing that steps read and write, each with the way to take its key."""

from itertools import chain
from pathlib import Path

from voxstage.corpus.datadir import Corpus
from voxstage.corpus.folder import audio_files
from voxstage.corpus.sources import read_corpus
from voxstage.jobs.cached_map import Context
from voxstage.jobs.records import Probe, Reading
from voxstage.keys import MISSING, content_digest, digest, digest_all
from voxstage.pipeline.digests import file_contents
from voxstage.pipeline.features import FIT, GIVEN
from voxstage.pipeline.provenance import VECTORS
from voxstage.pipeline.sources import AUDIO, STORED
from voxstage.runtime.devices import local_gpus

SETTINGS_FILES = ("*config.json", "model.json", "*.yaml", "*.yml", "*.conf", "conf/*.conf", "delta_opts")


def _read_file(path: Path, option: str, context: Context) -> Reading:
    return Reading(content_digest(path) if path.is_file() else MISSING, [path])


def _read_settings(folder: Path, option: str, context: Context) -> Reading:
    files = sorted(chain.from_iterable(map(folder.glob, SETTINGS_FILES)))
    return Reading(digest([(path.name, content_digest(path)) for path in files if path.is_file()]))


def corpus_reading(corpus: Corpus) -> Reading:
    return Reading(digest_all(chain.from_iterable(table.items() for table in vars(corpus).values())))


def _read_corpus(path: Path, languages: str, context: Context) -> Reading:
    return corpus_reading(read_corpus(path, languages=bool(languages)))


def _read_sounds(folder: Path, option: str, context: Context) -> Reading:
    names = ["/".join(parts) for parts in audio_files(folder)]
    contents = file_contents([f"{folder}/{name}" for name in names], context)
    return Reading(digest_all((name, contents[f"{folder}/{name}"].key) for name in names))


def _read_gpus(path: Path, device: str, context: Context) -> Reading:
    return Reading(str(bool(local_gpus(device))))


FILE = Probe("file", "{}", _read_file)
SETTINGS = Probe("settings", "the settings in {}", _read_settings)
CORPUS = Probe("corpus", "the tables or the list of files of {}", _read_corpus)  # an option makes it of languages
SOUNDS = Probe("sounds", "the sounds in {}", _read_sounds)
GPUS = Probe("gpus", "the number of GPUs", _read_gpus)  # its option is the device
PROBES = {probe.name: probe for probe in (FILE, SETTINGS, CORPUS, SOUNDS, GPUS, VECTORS, AUDIO, STORED, FIT, GIVEN)}
