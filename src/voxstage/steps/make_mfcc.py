"""steps/make_mfcc.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.features.spectra import Mfcc
from voxstage.jobs.options import Jobs
from voxstage.pipeline.feature_steps import ArchiveDir, Data, KaldiOptions, LogDir, compute_features
from voxstage.pipeline.outcome import AudioOptions
from voxstage.pipeline.recording import Step, recorded


@recorded("data", in_place=True)
def make_mfcc(
    step: Step,
    data: Data,
    log_dir: LogDir = None,
    archive_dir: ArchiveDir = None,
    *,
    mfcc_config: Annotated[Path, "Kaldi's options for MFCCs"] = Path("conf/mfcc.conf"),
    kaldi: KaldiOptions,
    jobs: Jobs,
    audio: AudioOptions,
) -> str:
    """Compute MFCCs into <data>/feats.scp."""
    return compute_features(step, step.read_options(mfcc_config, Mfcc()), log_dir, kaldi, audio, jobs)
