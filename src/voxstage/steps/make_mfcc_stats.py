"""steps/make_mfcc_stats.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.corpus.datadir import read_locations
from voxstage.errors import require
from voxstage.extractors.base import Cmvn, Vad
from voxstage.extractors.mfcc_stats import write_mfcc_stats
from voxstage.features.frontend import FrontEnd
from voxstage.pipeline.origin import FEATS, recorded_front_end
from voxstage.pipeline.probes import SETTINGS
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.sources import feature_width
from voxstage.pipeline.trained import drafted, install_model


@recorded("directory")
def make_mfcc_stats(
    step: Step,
    data: Annotated[Path, "a data directory with MFCCs, whose options the model takes"],
    directory: Annotated[Path, "where the model goes"],
    *,
    vad: Annotated[Vad, "drop unvoiced frames; auto does"] = "auto",
    cmvn: Annotated[Cmvn, "only none is possible"] = "auto",
) -> str:
    """Make the extractor that gives the mean and deviation of the MFCCs. It needs no training."""
    require(cmvn in ("auto", "none", "false"), "--cmvn would remove the mean that mfcc-stats is made of")
    step.reads(data, probe=SETTINGS)
    raw = recorded_front_end(data)
    if raw.analysis is None:
        step.reads(data / FEATS)
    cepstra = raw.analysis.dim if raw.analysis else feature_width(read_locations(data / FEATS).items())
    require(cepstra > 1, f"mfcc-stats needs features with at least two cepstra, and {data} has none")
    with drafted(step) as draft:
        write_mfcc_stats(draft, FrontEnd(raw.analysis, raw.vad, voiced_only=True).overridden(vad, "auto"), cepstra)
        install_model(step, draft)
    return f"mfcc-stats, {2 * (cepstra - 1)} dimensions"
