"""steps/extract_ivectors.sh, and those of sid/ and lid/"""

from pathlib import Path
from typing import Annotated, Literal

from voxstage.console import say
from voxstage.errors import require
from voxstage.extractors import ivector
from voxstage.extractors.ivector.alignment import PruningOptions
from voxstage.extractors.registry import ModelOptions, open_model
from voxstage.features.frontend import FeatType
from voxstage.jobs.options import Jobs
from voxstage.pipeline.kaldi_vectors import IVECTORS, Data, Stage, StagedExtraction
from voxstage.pipeline.outcome import AudioOptions
from voxstage.pipeline.recording import Step, recorded
from voxstage.runtime.devices import Device


@recorded("ivector_dir", not_in="data", ignored=("device",))  # --nj is the number of archives
def extract_ivectors(
    step: Step,
    extractor_dir: Annotated[Path, "holds final.ubm and final.ie"],
    data: Data,
    ivector_dir: Annotated[Path, "where the results go"],
    *,
    stage: Stage = 0,
    group_by: Annotated[
        Literal["auto", "lang", "spk", "lang-or-none"], "without a utt2lang, auto is spk and lang is an error"
    ] = "auto",
    feat_type: FeatType = "auto",
    apply_cmn: Annotated[bool, "apply sliding CMN, unless the model is known to do without"] = True,
    device: Device = "auto",
    pruning: PruningOptions,
    jobs: Jobs,
    audio: AudioOptions,
) -> str:
    """Extract i-vectors into ivector.scp, and average them into spk_ivector.scp or lang_ivector.scp."""
    extraction = StagedExtraction.of(step, data, jobs, needs_languages=group_by != "spk")
    groups: str | None = "spk"
    if group_by != "spk" and extraction.corpus.utt2lang:
        groups = "lang"
    elif group_by.startswith("lang"):
        require(group_by != "lang", f"--group-by lang needs {data / 'utt2lang'}")
        say(f"  note: {data} has no utt2lang, so no means are written")
        groups = None
    options = ModelOptions(device=device, cmvn="auto" if apply_cmn else "none")
    arguments = {"pruning": pruning.given(), "feature_dim": extraction.sources.width(), "feat_type": feat_type}
    model = open_model(extractor_dir, options, only=ivector.FAMILY, **arguments)
    return extraction.run(model, IVECTORS, stage, groups, audio)
