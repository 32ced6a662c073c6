"""local/prepare_librispeech.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.corpus.folder import read_folder
from voxstage.errors import require
from voxstage.pipeline.data_dirs import write_corpus


def prepare_librispeech(
    part: Annotated[Path, "one part, such as LibriSpeech/dev-clean"],
    target: Annotated[Path, "the data directory to write"],
) -> None:
    """Write a data directory for a part of LibriSpeech. The speakers are the readers, not their chapters."""
    corpus = read_folder(part)
    require(
        all(speaker.isdecimal() for speaker in corpus.utt2spk.values()),
        f"{part} must hold readers' folders: name one part, such as dev-clean",
    )
    write_corpus(corpus, target)
