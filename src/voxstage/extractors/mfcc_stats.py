"""`mfcc-stats`: the mean and deviation of the MFCCs without c0. The baseline that needs no training."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.training_record import NOTHING, TrainingRecord
from voxstage.extractors.base import CommonOptions, Extractor, Family
from voxstage.extractors.folder import read_card, write_card
from voxstage.features.frontend import FrontEnd
from voxstage.long_arrays import Series, blocks, column_means


class MfccStats(Extractor):
    kind = "mfcc-stats"
    min_frames = 2

    def __init__(self, path: Path, options: CommonOptions) -> None:
        card, front_end = read_card(path)
        super().__init__(path, [], front_end, options)
        self.name = FAMILY.name
        self.cepstra: int = card["cepstra"]
        # With --htk-compat, c0 comes last.
        self.columns = slice(0, -1) if getattr(front_end.analysis, "htk_compat", False) else slice(1, None)

    @property
    def dim(self) -> int:
        return 2 * (self.cepstra - 1)

    @property
    def feature_dim(self) -> int:
        return self.cepstra

    def training_record(self) -> TrainingRecord:
        return NOTHING

    def embed(self, utterances: Iterable[Series], device: str) -> Iterator[Array]:
        for frames in utterances:
            means = column_means(frames)
            deviations = np.sqrt(sum(np.square(block - means).sum(0) for block in blocks(frames)) / len(frames))
            yield np.concatenate([means[self.columns], deviations[self.columns]]).astype(np.float32)


def write_mfcc_stats(folder: Path, front_end: FrontEnd, cepstra: int) -> None:
    write_card(folder, FAMILY.name, front_end, cepstra=cepstra)


FAMILY = Family("mfcc-stats", MfccStats)
