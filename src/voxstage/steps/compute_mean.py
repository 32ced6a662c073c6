"""steps/compute_mean.sh"""

import dataclasses

import numpy as np

from voxstage.corpus.training_record import RECORD
from voxstage.pipeline.backend_steps import (
    Output,
    Training,
    retrained,
    save_backend,
    training_vectors,
)
from voxstage.pipeline.recording import Step, recorded
from voxstage.scoring.backend import fit_backend
from voxstage.scoring.backend_files import read_backend


@recorded("directory", heavy=True)
def compute_mean(step: Step, vectors: Training, directory: Output) -> str:
    """Write mean.vec, for centring. The rest of a back end in the folder stays, and goes on with this mean."""
    data = training_vectors(step, vectors)
    centred = fit_backend("centred", data.matrix, data.speakers)
    if not any((directory / name).exists() for name in ("transform.mat", "plda", "cohort.mat")):
        return save_backend(step, retrained(centred, data))
    backend = read_backend(directory)
    backend.project(data.matrix[:1])  # refuses vectors of another dimension
    mean = centred.mean if backend.normalise_first else data.matrix.mean(0, dtype=np.float64)
    backend = dataclasses.replace(backend, mean=mean, kind="centred" if backend.kind == "cosine" else backend.kind)
    own = ("mean.vec", "backend.json", RECORD) if (directory / "backend.json").exists() else ("mean.vec",)
    return save_backend(step, retrained(backend, data), only=own)
