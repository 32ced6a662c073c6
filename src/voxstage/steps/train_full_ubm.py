"""steps/train_full_ubm.sh, and those of sid/ and lid/"""

from functools import partial
from pathlib import Path
from typing import Annotated

from voxstage.errors import require
from voxstage.features.frontend import FeatType
from voxstage.kaldi.models import read_diag_gmm, read_full_gmm
from voxstage.pipeline.em import Data, FitToData, Output, Training, TrainingSet
from voxstage.pipeline.probes import SETTINGS
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.trained import install_model, obtain
from voxstage.pipeline.ubm import (
    KALDI_ITERATIONS,
    KALDI_SUBSAMPLE,
    FullTraining,
    MinWeight,
    Subsample,
    inherited_front_end,
)


@recorded("directory")
def train_full_ubm(
    step: Step,
    data: Data,
    source: Annotated[Path, "the folder with final.dubm, or final.ubm, to start from"],
    directory: Output,
    *,
    fit_to_data: FitToData = False,
    feat_type: FeatType = "auto",
    apply_cmn: Annotated[bool, "apply sliding CMN, unless the source is known to do without"] = True,
    num_iters: Annotated[int | None, f"iterations of EM; Kaldi's default is {KALDI_ITERATIONS}"] = None,
    num_gselect: Annotated[int, "Gaussians selected for each frame"] = 20,
    subsample: Subsample = None,
    min_gaussian_weight: MinWeight = 1e-4,
    remove_low_count_gaussians: Annotated[bool, "drop the Gaussians that too few frames reach, at the end"] = False,
    training: Training,
) -> str:
    """Train a full-covariance UBM, into <directory>/final.ubm."""
    is_diagonal = (source / "final.dubm").exists() or not (source / "final.ubm").exists()
    initial = source / ("final.dubm" if is_diagonal else "final.ubm")
    require(initial.resolve() != (directory / "final.ubm").resolve(), "the new model needs a folder of its own")
    initial_key = step.reads(initial)
    step.reads(source, probe=SETTINGS)
    gaussians, dim = (read_diag_gmm(initial) if is_diagonal else read_full_gmm(initial)).means.shape
    speech = TrainingSet.read(step, data, training)
    front_end = inherited_front_end(source, dim, data, speech.width, apply_cmn=apply_cmn, feat_type=feat_type)
    size = speech.size(front_end, gaussians) if fit_to_data else None
    if subsample is None:
        subsample = size.subsample if size else KALDI_SUBSAMPLE
    if num_iters is None:
        num_iters = size.full_iterations if size else KALDI_ITERATIONS
    plan = FullTraining(front_end, subsample, num_iters, num_gselect, min_gaussian_weight, remove_low_count_gaussians)
    obtain(
        step,
        "full_ubm",
        [speech.key, initial_key, plan],
        partial(plan.train, speech, initial),
        partial(install_model, watched=["final.ubm"]),
    )
    return ""
