"""steps/make_fbank.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.features.spectra import Fbank
from voxstage.jobs.options import Jobs
from voxstage.pipeline.feature_steps import ArchiveDir, Data, KaldiOptions, LogDir, compute_features
from voxstage.pipeline.outcome import AudioOptions
from voxstage.pipeline.recording import Step, recorded


@recorded("data", in_place=True)
def make_fbank(
    step: Step,
    data: Data,
    log_dir: LogDir = None,
    archive_dir: ArchiveDir = None,
    *,
    fbank_config: Annotated[Path, "Kaldi's options for filterbank features"] = Path("conf/fbank.conf"),
    kaldi: KaldiOptions,
    jobs: Jobs,
    audio: AudioOptions,
) -> str:
    """Compute filterbank features into <data>/feats.scp."""
    return compute_features(step, step.read_options(fbank_config, Fbank()), log_dir, kaldi, audio, jobs)
