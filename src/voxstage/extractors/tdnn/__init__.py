"""ECAPA and x-vector networks on the tuned path. The family is those that were trained here."""

from pathlib import Path

from voxstage.extractors.base import CommonOptions, Extractor, Family


def _open(path: Path, options: CommonOptions) -> Extractor:
    from voxstage.extractors.tdnn.model import TrainedTdnn

    return TrainedTdnn(path, options)


FAMILY = Family("tdnn", _open)
