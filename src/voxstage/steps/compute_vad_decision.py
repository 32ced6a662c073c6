"""steps/compute_vad_decision.sh, and those of sid/ and lid/"""

from pathlib import Path
from typing import Annotated

from voxstage.features.frontend import FrontEnd
from voxstage.features.vad import EnergyVad
from voxstage.jobs.options import Jobs
from voxstage.pipeline.feature_steps import ArchiveDir, Data, LogDir, compute_tables
from voxstage.pipeline.origin import VAD, recorded_front_end
from voxstage.pipeline.outcome import AudioOptions
from voxstage.pipeline.recording import Step, recorded


@recorded("data", in_place=True)
def compute_vad_decision(
    step: Step,
    data: Data,
    log_dir: LogDir = None,
    archive_dir: ArchiveDir = None,
    *,
    vad_config: Annotated[Path, "Kaldi's VAD options"] = Path("conf/vad.conf"),
    jobs: Jobs,
    audio: AudioOptions,
) -> str:
    """Decide which frames are voiced, into <data>/vad.scp."""
    front_end = FrontEnd(recorded_front_end(data).analysis, step.read_options(vad_config, EnergyVad()))
    log = (log_dir or data / "log") / f"vad_{step.directory.name}"
    return compute_tables(step, front_end, (VAD,), audio, jobs, log)
