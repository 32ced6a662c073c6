"""Kaldi's nnet3 x-vector models, on the tuned path."""

from pathlib import Path
from typing import Any

from voxstage.extractors.base import CommonOptions, Extractor, Family

NETWORK = "final.raw"


def _open(path: Path, options: CommonOptions, **arguments: Any) -> Extractor:
    from voxstage.extractors.nnet3.model import Nnet3Extractor

    return Nnet3Extractor(path, options, **arguments)


FAMILY = Family("nnet3", _open, recognises=lambda path: (path / NETWORK).exists(), marks=NETWORK)
