"""steps/train_diag_ubm.sh, and those of sid/ and lid/"""

from functools import partial
from typing import Annotated, Literal

from voxstage.console import say
from voxstage.errors import counted
from voxstage.extractors.base import Cmvn, Vad
from voxstage.features.frontend import find_conf, kaldi_front_end
from voxstage.features.temporal import Deltas
from voxstage.pipeline.em import Data, FitToData, Output, Training, TrainingSet
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.trained import install_model, obtain
from voxstage.pipeline.ubm import KALDI_ITERATIONS, KALDI_SUBSAMPLE, DiagTraining, MinWeight, Subsample


@recorded("directory")
def train_diag_ubm(
    step: Step,
    data: Data,
    num_gauss: Annotated[int, "the number of Gaussians; 0 fits it to the amount of speech"],
    directory: Output,
    *,
    fit_to_data: FitToData = False,
    feat_type: Annotated[Literal["auto", "delta", "sdc"], "auto is sdc where there is a utt2lang"] = "auto",
    delta_window: Annotated[int, "frames on each side"] = 3,
    delta_order: Annotated[int, "the highest derivative"] = 2,
    apply_cmn: Annotated[bool, "false is the same as --cmvn none"] = True,
    cmvn: Annotated[Cmvn, "mean normalisation of the features; auto is sliding"] = "auto",
    vad: Annotated[Vad, "drop unvoiced frames; auto does"] = "auto",
    num_iters: Annotated[int, "iterations of EM"] = KALDI_ITERATIONS,
    num_iters_init: Annotated[int, "rounds of EM in memory, while Gaussians are split"] = 20,
    num_frames: Annotated[int, "frames to keep in memory for those rounds"] = 500_000,
    num_gselect: Annotated[int, "without effect: every Gaussian is evaluated"] = 30,
    subsample: Subsample = None,
    min_gaussian_weight: MinWeight = 1e-4,
    initial_gauss_proportion: Annotated[float, "without effect: the first round has half of the Gaussians"] = 0.5,
    remove_low_count_gaussians: Annotated[bool, "without effect: train_full_ubm.sh can drop them"] = False,
    parallel_opts: Annotated[str, "without effect: give --num-threads"] = "",
    training: Training,
) -> str:
    """Train a diagonal-covariance UBM, into <directory>/final.dubm."""
    if feat_type == "auto":
        step.reads(data / "utt2lang")
        feat_type = "sdc" if (data / "utt2lang").exists() else "delta"
    speech = TrainingSet.read(step, data, training)
    front_end = kaldi_front_end(find_conf(data), feat_type, Deltas(delta_order, delta_window))
    front_end = front_end.overridden(vad, cmvn if apply_cmn else "none")
    gaussians = num_gauss or speech.size(front_end, 0).gaussians
    if subsample is None:
        subsample = speech.size(front_end, gaussians).subsample if fit_to_data else KALDI_SUBSAMPLE
    minutes = sum(speech.frames) / 6000
    say(f"  {minutes:.0f} min of voiced speech: {counted(gaussians, 'Gaussian')} on {feat_type} features")
    plan = DiagTraining(front_end, gaussians, subsample, num_iters, num_iters_init, num_frames, min_gaussian_weight)
    obtain(
        step,
        "diag_ubm",
        [speech.key, plan],
        partial(plan.train, speech),
        partial(install_model, watched=["final.dubm"]),
    )
    return counted(gaussians, "Gaussian")
