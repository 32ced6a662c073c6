"""What the steps that compute features have in common."""

from pathlib import Path
from typing import Annotated

from voxstage.features.frontend import FrontEnd
from voxstage.jobs.options import Jobs
from voxstage.jobs.records import MAX_STAMPS
from voxstage.pipeline.features import FIT, FITS, Update, back_up_users_tables
from voxstage.pipeline.origin import BAD_LIST, FEATS, ORIGIN, VAD, Origin
from voxstage.pipeline.outcome import AudioOptions
from voxstage.pipeline.recording import Step
from voxstage.speech.detection import Detection

Data = Annotated[Path, "the data directory"]
LogDir = Annotated[Path | None, "where the logs go; <data>/log if not given"]
ArchiveDir = Annotated[Path | None, "where the archives go; as --cache"]
WriteFrames = Annotated[bool, "without effect: utt2num_frames is always written"]


def compute_tables(
    step: Step,
    front_end: FrontEnd,
    tables: tuple[str, ...],
    options: AudioOptions,
    jobs: Jobs,
    log: Path,
    detection: Detection = Detection.OFF,
) -> str:
    """Into the step's folder, with the logs `<log>.N.log`. Returns the summary."""
    data = step.directory
    update = Update(data, front_end, tables, options, step.edited_outputs(), detection)
    outcome, has_opaque_pipes = update.run(step.context(jobs, log.parent), log.name)
    step.recheck = has_opaque_pipes or bool(outcome.unreadable)
    step.wrote(*tables, editable=True)
    step.ensured(data, FIT, " ".join(tables), FITS, is_small=len(outcome.done) <= MAX_STAMPS)
    if outcome.unreadable:
        return f"{outcome.computed} computed, {len(outcome.unreadable)} unreadable"
    return f"{outcome.computed} computed"


def leave_unstored(step: Step, origin: Origin) -> None:
    """Later steps then compute the features from the audio, as far as they need them."""
    data = step.directory
    back_up_users_tables(data, (FEATS, VAD), step.edited_outputs())
    for name in (FEATS, VAD, BAD_LIST):
        (data / name).unlink(missing_ok=True)
    origin.write(data)
    step.wrote(FEATS, VAD, ORIGIN, editable=True)
