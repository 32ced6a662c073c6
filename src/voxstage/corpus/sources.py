"""Whatever `--data` names, as a corpus."""

from pathlib import Path

from voxstage.corpus.datadir import Corpus, is_data_dir, read_data_dir, read_segments, read_wav_scp
from voxstage.corpus.folder import read_folder
from voxstage.corpus.manifest import read_manifest
from voxstage.errors import VoxstageError

MANIFESTS = (".csv", ".tsv")


def read_corpus(path: Path, *, languages: bool = False) -> Corpus:
    """A data directory, a folder of audio, a manifest or a lone wav.scp. Nothing is written to it."""
    if is_data_dir(path):
        return read_data_dir(path)
    if (path / "utt2spk").exists() or (path / "segments").exists():
        raise VoxstageError(f"{path} looks like a data directory, but it has neither wav.scp nor feats.scp")
    if path.is_dir():
        return read_folder(path, languages=languages)
    if not path.exists():
        raise VoxstageError(f"{path} does not exist")
    if path.suffix.lower() in MANIFESTS:
        return read_manifest(path, languages=languages)
    if path.suffix == ".scp":
        return read_lone_scp(path)
    raise VoxstageError(f"{path} is not a data directory, a folder of audio, or a .csv or .tsv manifest")


def read_listing(path: Path) -> Corpus:
    """A wav.scp under any name, with the segments beside it if it has that very name; or any other corpus."""
    if not path.is_file() or path.suffix.lower() in MANIFESTS:
        return read_corpus(path)
    corpus = read_lone_scp(path)
    segments = path.with_name("segments")
    if path.name == "wav.scp" and segments.exists():
        corpus.segments = read_segments(segments, corpus.wav)
        corpus.utt2spk = {utt: utt for utt in corpus.segments}
    return corpus


def read_lone_scp(path: Path) -> Corpus:
    if not (wav := read_wav_scp(path)):
        raise VoxstageError(f"{path} holds no utterances")
    return Corpus({utt: utt for utt in wav}, wav)
