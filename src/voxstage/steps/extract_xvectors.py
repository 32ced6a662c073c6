"""sid/nnet3/xvector/extract_xvectors.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.errors import require
from voxstage.extractors import nnet3
from voxstage.extractors.base import PrecisionOption
from voxstage.extractors.registry import ModelOptions, open_model
from voxstage.jobs.options import Jobs
from voxstage.pipeline.kaldi_vectors import XVECTORS, Data, Stage, StagedExtraction
from voxstage.pipeline.outcome import AudioOptions
from voxstage.pipeline.recording import Step, recorded


@recorded("xvector_dir", not_in="data", ignored=("use_gpu", "cache_capacity"))  # --nj is the number of archives
def extract_xvectors(
    step: Step,
    nnet_dir: Annotated[Path, "holds final.raw, extract.config, min_chunk_size and max_chunk_size"],
    data: Data,
    xvector_dir: Annotated[Path, "where the results go"],
    *,
    stage: Stage = 0,
    chunk_size: Annotated[int, "average over chunks of so many frames; -1 is the network's max_chunk_size"] = -1,
    use_gpu: Annotated[bool, "compute on a GPU, which each of a scheduler's jobs asks for"] = False,
    cache_capacity: Annotated[int, "without effect: nothing is compiled for an utterance"] = 64,
    precision: PrecisionOption = "float32",
    jobs: Jobs,
    audio: AudioOptions,
) -> str:
    """Extract x-vectors with one of Kaldi's networks into xvector.scp, and average them into spk_xvector.scp."""
    options = ModelOptions(device="cuda" if use_gpu else "cpu", precision=precision)
    model = open_model(nnet_dir, options, only=nnet3.FAMILY, chunk_size=chunk_size)
    if use_gpu and not jobs.is_local:
        jobs = jobs.through(f"{jobs.cmd} --gpu 1")
    extraction = StagedExtraction.of(step, data, jobs)
    width = extraction.sources.width()
    require(width == model.feature_dim, f"{data} has {width} features, but {nnet_dir} takes {model.feature_dim}")
    return extraction.run(model, XVECTORS, stage, "spk", audio)
