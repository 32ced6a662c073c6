"""steps/train_lda.sh"""

import dataclasses
from typing import Annotated

import numpy as np

from voxstage.console import say
from voxstage.errors import counted, require
from voxstage.pipeline.backend_steps import (
    Output,
    Shrinkage,
    Training,
    retrained,
    save_backend,
    sound_shrinkage,
    training_vectors,
)
from voxstage.pipeline.recording import Step, recorded
from voxstage.scoring.backend import Backend
from voxstage.scoring.lda import fit_lda
from voxstage.scoring.means import normalise_length


@recorded("directory", heavy=True)
def train_lda(
    step: Step,
    vectors: Training,
    directory: Output,
    *,
    dim: Annotated[int, "dimensions to keep"] = 200,
    shrinkage: Shrinkage = 0.0,
    normalise_first: Annotated[bool, "normalise lengths before the centring; Kaldi's recipes do not"] = True,
) -> str:
    """Centring and LDA, into mean.vec and transform.mat."""
    require(dim > 0, "--dim must be above 0")
    data = training_vectors(step, vectors)
    inputs = normalise_length(data.matrix) if normalise_first else data.matrix
    centred = Backend(mean=inputs.mean(0, dtype=np.float64), normalise_first=normalise_first)
    share = sound_shrinkage(shrinkage, data, data.matrix.shape[1])
    transform = fit_lda(inputs - centred.mean, data.speakers, dim, share)
    if len(transform) < dim:
        say(f"note: the speakers span only {counted(len(transform), 'dimension')}, so the LDA keeps those")
    return save_backend(step, retrained(dataclasses.replace(centred, transform=transform, kind="lda"), data))
