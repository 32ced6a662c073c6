"""steps/adapt_plda.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.errors import require
from voxstage.pipeline.backend_steps import Input, Output, open_backend, retrained, save_backend, training_vectors
from voxstage.pipeline.recording import Step, recorded
from voxstage.scoring.backend import adapted


@recorded("directory", heavy=True)
def adapt_plda(
    step: Step,
    vectors: Annotated[Path, "vectors of the new domain; they need no labels"],
    source: Input,
    directory: Output,
    *,
    within_covar_scale: Annotated[float, "the share of unexpected variance that is put within speakers"] = 0.75,
    between_covar_scale: Annotated[float, "the share of unexpected variance that is put between speakers"] = 0.25,
) -> str:
    """Centre a back end on a new domain and adapt its PLDA to it."""
    require(min(within_covar_scale, between_covar_scale) >= 0, "the scales must not be negative")
    data = training_vectors(step, vectors)
    backend = open_backend(step, source)
    require(backend.plda is not None, f"{source} has no PLDA to adapt")
    return save_backend(step, retrained(adapted(backend, data.matrix, within_covar_scale, between_covar_scale), data))
