"""steps/train_plda.sh"""

import dataclasses
from typing import Annotated

from voxstage.errors import require
from voxstage.pipeline.backend_steps import (
    Input,
    Output,
    Shrinkage,
    Training,
    open_backend,
    retrained,
    save_backend,
    sound_shrinkage,
    training_vectors,
)
from voxstage.pipeline.recording import Step, recorded
from voxstage.scoring.plda import fit_plda


@recorded("directory", heavy=True)
def train_plda(
    step: Step,
    vectors: Training,
    source: Input,
    directory: Output,
    *,
    num_iters: Annotated[int, "iterations of EM"] = 10,
    shrinkage: Shrinkage = 0.0,
) -> str:
    """Train a PLDA after the source's centring and LDA."""
    require(num_iters > 0, "--num-iters must be above 0")
    data = training_vectors(step, vectors)
    backend = dataclasses.replace(open_backend(step, source), plda=None)
    projected = backend.project(data.matrix)
    share = sound_shrinkage(shrinkage, data, projected.shape[1])
    plda = fit_plda(projected, data.speakers, num_iters, (share, share))
    return save_backend(step, retrained(dataclasses.replace(backend, plda=plda, kind="plda"), data))
