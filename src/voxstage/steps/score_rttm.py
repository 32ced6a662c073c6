"""steps/score_rttm.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.corpus.rttm import read_rttm
from voxstage.diarization.scoring import Scoring
from voxstage.errors import VoxstageError


def score_rttm(rttm: Annotated[Path, "the RTTM file to measure"], *, scoring: Scoring) -> None:
    """Print the diarization error rate over all recordings of the UEM or, without one, of the reference."""
    reference = scoring.load()
    if reference is None:
        raise VoxstageError("--reference is required")
    found = read_rttm(rttm)
    turns = {name: found.get(name, []) for name in [*reference.recordings, *found]}
    reference.check_covers(turns)
    print(reference.measure(turns).headline)
