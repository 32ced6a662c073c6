"""i-vector extractors, trained here or by Kaldi."""

from pathlib import Path
from typing import Any

from voxstage.extractors.base import CommonOptions, Extractor, Family


def _open(path: Path, options: CommonOptions, **arguments: Any) -> Extractor:
    from voxstage.extractors.ivector.model import IvectorExtractor

    return IvectorExtractor(path, options, **arguments)


def _recognises(path: Path) -> bool:
    return (path / "final.ie").exists() or (path / "final.ubm").exists()


FAMILY = Family("ivector", _open, recognises=_recognises, marks="final.ie")
