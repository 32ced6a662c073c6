"""steps/make_features.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.console import say
from voxstage.errors import require
from voxstage.extractors.base import Vad, VadOption
from voxstage.extractors.folder import CARD, FRONT_END, read_card
from voxstage.extractors.registry import ModelOptions, find_model
from voxstage.features.frontend import FrontEnd
from voxstage.features.spectra import Mfcc
from voxstage.jobs.options import Jobs
from voxstage.pipeline.feature_steps import Data, LogDir, compute_tables, leave_unstored
from voxstage.pipeline.features import GIVEN, given_front_end, uses_own_features
from voxstage.pipeline.origin import (
    BAD_LIST,
    FEATS,
    VAD,
    Origin,
    check_feature_options,
    computed_tables,
    recorded_front_end,
)
from voxstage.pipeline.outcome import AudioOptions
from voxstage.pipeline.probes import SETTINGS
from voxstage.pipeline.recording import Step, recorded
from voxstage.speech.detection import Detection


@recorded("data", in_place=True)
def make_features(
    step: Step,
    model: Annotated[str, "a folder from make_front_end.sh, or any model, whose front end is used"],
    data: Data,
    log_dir: LogDir = None,
    *,
    use_feats: Annotated[bool, "use the data's own feats.scp and vad.scp even though it has audio"] = False,
    vad: VadOption = "auto",
    jobs: Jobs,
    audio: AudioOptions,
) -> str:
    """Compute the features and the VAD that a model needs, into <data>/feats.scp and vad.scp."""
    front_end, is_pretrained, detection = _front_end(step, model, vad)
    log = (log_dir or data / "log") / f"features_{step.directory.name}"
    came_with_features = (data / FEATS).exists() and FEATS not in computed_tables(data)
    step.reads(data, probe=GIVEN, option="use" if use_feats else "")
    if uses_own_features(data, use_feats) or (came_with_features and front_end.analysis is None):
        _check_given(data, front_end, is_pretrained)
        if (data / VAD).exists() and VAD not in computed_tables(data):
            (data / BAD_LIST).unlink(missing_ok=True)
            step.wrote(FEATS, VAD, editable=True)
            return "its own feats.scp and vad.scp"
        summary = compute_tables(step, given_front_end(data, front_end), (VAD,), audio, jobs, log)
        return f"its own feats.scp, with the VAD: {summary}"
    require(
        is_pretrained or front_end.analysis is not None,
        f"the training data's features do not record their options, so those of {data} cannot be made alike. "
        "Name them with --mfcc-config, or copy the mfcc.conf that they were made with into the training data",
    )
    front_end.need_analysis()
    from_audio = Origin(front_end, audio.channel, (FEATS, VAD), stored=False, detection=detection)
    if front_end.takes_samples:
        leave_unstored(step, from_audio)
        return "none to store: the model takes the samples themselves"
    if Origin.read(data) == from_audio and not step.force and not (data / BAD_LIST).exists():
        leave_unstored(step, from_audio)
        say(f"  the features of {data} were freed, so steps compute what they need; --force true stores them again")
        return "freed by `voxstage clean`"
    return compute_tables(step, front_end, (FEATS, VAD), audio, jobs, log, detection)


def _front_end(step: Step, name: str, vad: Vad) -> tuple[FrontEnd, bool, Detection]:
    """With whether it is that of a finished model, and what the speech detector does for it."""
    if Path(name, CARD).is_file():
        step.reads(Path(name), probe=SETTINGS)
        card, front_end = read_card(Path(name))
        is_pretrained = card["kind"] != FRONT_END
        vad = card.get("options", {}).get("vad", vad) if vad == "auto" else vad
        has_own_vad = front_end.voiced_only or not is_pretrained
        return front_end.raw, is_pretrained, Detection.of(vad, has_own_vad=has_own_vad)
    model = find_model(name, ModelOptions(vad=vad))
    step.reads_model(model)
    return model.front_end.raw, True, model.detection


def _check_given(data: Path, front_end: FrontEnd, is_pretrained: bool) -> None:
    require((data / FEATS).exists(), f"--use-feats true, but {data} has no feats.scp")
    check_feature_options(data, front_end)
    could_be_kaldis = not is_pretrained or isinstance(front_end.analysis, Mfcc | None)
    require(
        could_be_kaldis or recorded_front_end(data).analysis is not None,
        f"this model needs its own features, so it needs audio: {data} must have a wav.scp",
    )
