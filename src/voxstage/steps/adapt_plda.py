"""steps/adapt_plda.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.errors import require
from voxstage.pipeline.backend_steps import Input, Output, open_backend, retrained, save_backend, training_vectors
from voxstage.pipeline.recording import Step, recorded
from voxstage.scoring.adaptation import adapted, adapted_as_kaldi, check_domain

KALDI_WITHIN, KALDI_BETWEEN = 0.75, 0.25  # in its SRE16 recipe


@recorded("directory", heavy=True)
def adapt_plda(
    step: Step,
    vectors: Annotated[Path, "vectors of the new domain; they need no labels"],
    source: Input,
    directory: Output,
    *,
    within_covar_scale: Annotated[
        float | None, f"adapt as Kaldi does, with this share of unexpected variance within speakers ({KALDI_WITHIN})"
    ] = None,
    between_covar_scale: Annotated[
        float | None, f"adapt as Kaldi does, with this share of unexpected variance between speakers ({KALDI_BETWEEN})"
    ] = None,
) -> str:
    """Centre a back end on a new domain and adapt its PLDA to it. Both sides of the trials must be of that domain."""
    data = training_vectors(step, vectors)
    backend = open_backend(step, source)
    require(backend.plda is not None, f"{source} has no PLDA to adapt")
    backend = retrained(backend, data)
    if within_covar_scale is None and between_covar_scale is None:
        check_domain(data.matrix, str(vectors))
        return save_backend(step, adapted(backend, data.matrix))
    within = KALDI_WITHIN if within_covar_scale is None else within_covar_scale
    between = KALDI_BETWEEN if between_covar_scale is None else between_covar_scale
    require(min(within, between) >= 0, "the scales must not be negative")
    return save_backend(step, adapted_as_kaldi(backend, data.matrix, within, between))
