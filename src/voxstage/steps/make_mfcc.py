"""steps/make_mfcc.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.features.frontend import FrontEnd, find_conf
from voxstage.features.spectra import Mfcc
from voxstage.jobs.options import Jobs
from voxstage.pipeline.feature_steps import ArchiveDir, Data, LogDir, WriteFrames, compute_tables
from voxstage.pipeline.origin import FEATS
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
    write_utt2num_frames: WriteFrames = True,
    jobs: Jobs,
    audio: AudioOptions,
) -> str:
    """Compute MFCCs into <data>/feats.scp."""
    front_end = FrontEnd(step.read_options(mfcc_config, Mfcc()), find_conf(data).vad)
    log = (log_dir or data / "log") / f"make_mfcc_{step.directory.name}"
    return compute_tables(step, front_end, (FEATS,), audio, jobs, log)
