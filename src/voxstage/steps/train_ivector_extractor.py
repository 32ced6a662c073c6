"""steps/train_ivector_extractor.sh, and those of sid/ and lid/"""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Annotated

from voxstage.extractors.ivector.alignment import Pruning, PruningOptions
from voxstage.features.frontend import FeatType
from voxstage.kaldi.models import read_full_gmm
from voxstage.pipeline.em import Data, FitToData, Output, Training, TrainingSet
from voxstage.pipeline.probes import SETTINGS
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.total_variability import ExtractorTraining
from voxstage.pipeline.trained import obtain
from voxstage.pipeline.ubm import inherited_front_end

KALDI_DIM, KALDI_ITERATIONS = 400, 10


@recorded("directory")
def train_ivector_extractor(
    step: Step,
    ubm: Annotated[Path, "the full-covariance UBM, final.ubm"],
    data: Data,
    directory: Output,
    *,
    fit_to_data: FitToData = False,
    ivector_dim: Annotated[
        int, f"the dimension of the i-vectors; 0 is as if not given, and Kaldi's is {KALDI_DIM}"
    ] = 0,
    num_iters: Annotated[int | None, f"iterations of EM; Kaldi's default is {KALDI_ITERATIONS}"] = None,
    use_weights: Annotated[bool, "let the Gaussians' weights depend on the i-vector"] = False,
    num_samples_for_weights: Annotated[int, "without effect: no samples are drawn"] = 3,
    sum_accs_opt: Annotated[str, "without effect: statistics are summed in the update's job"] = "",
    feat_type: FeatType = "auto",
    apply_cmn: Annotated[bool, "apply sliding CMN, unless the UBM is known to do without"] = True,
    pruning: PruningOptions,
    training: Training,
) -> str:
    """Train the total-variability model, into <directory>/final.ie."""
    ubm_key = step.reads(ubm)
    step.reads(ubm.parent, probe=SETTINGS)
    gaussians, input_dim = read_full_gmm(ubm).means.shape
    speech = TrainingSet.read(step, data, training)
    front_end = inherited_front_end(ubm.parent, input_dim, data, speech.width, apply_cmn=apply_cmn, feat_type=feat_type)
    size = speech.size(front_end, gaussians) if fit_to_data else None
    if num_iters is None:
        num_iters = size.extractor_iterations if size else KALDI_ITERATIONS
    usual = Pruning(posterior_scale=size.posterior_scale) if size else Pruning()
    dim = ivector_dim or (size.dim if size else KALDI_DIM)
    chosen = dataclasses.replace(usual, **pruning.given())
    plan = ExtractorTraining(front_end, chosen, dim, num_iters, fit_to_data and not use_weights, use_weights)
    obtain(step, "ivector_extractor", [speech.key, ubm_key, plan], partial(plan.train, speech, ubm))
    return f"an i-vector extractor, {dim} dimensions"
