"""What the steps that compute features have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from voxstage.errors import require
from voxstage.features.frontend import FrontEnd, find_conf
from voxstage.features.spectra import Fbank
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


@dataclass(frozen=True)
class KaldiOptions:
    write_utt2num_frames: Annotated[bool, "without effect: utt2num_frames is always written"] = True
    write_utt2dur: Annotated[bool, "also write utt2dur"] = True
    compress: Annotated[bool, "without effect: features are stored exactly"] = True


def compute_features(
    step: Step, analysis: Fbank, log_dir: Path | None, kaldi: KaldiOptions, audio: AudioOptions, jobs: Jobs
) -> str:
    """As Kaldi's make_mfcc.sh and make_fbank.sh do. Returns the summary."""
    data = step.directory
    for name in ("utt2warp", "spk2warp"):
        step.reads(data / name)
        require(not (data / name).exists(), f"{data / name} asks for VTLN, which is not supported; move it away")
    log = (log_dir or data / "log") / f"{step.name}_{data.name}"
    front_end = FrontEnd(analysis, find_conf(data).vad)
    return compute_tables(step, front_end, (FEATS,), audio, jobs, log, write_utt2dur=kaldi.write_utt2dur)


def compute_tables(
    step: Step,
    front_end: FrontEnd,
    tables: tuple[str, ...],
    options: AudioOptions,
    jobs: Jobs,
    log: Path,
    detection: Detection = Detection.OFF,
    *,
    write_utt2dur: bool = False,
) -> str:
    """Into the step's folder, with the logs `<log>.N.log`. Returns the summary."""
    data = step.directory
    update = Update(data, front_end, tables, options, step.edited_outputs(), detection, write_utt2dur)
    outcome, has_opaque_pipes = update.run(step.context(jobs, log.parent), log.name)
    step.recheck = has_opaque_pipes or bool(outcome.unreadable)
    step.wrote(*tables, *(["utt2dur"] if write_utt2dur else []), editable=True)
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
