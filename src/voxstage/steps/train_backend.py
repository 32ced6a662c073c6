"""steps/train_backend.sh"""

from typing import Annotated, Literal

from voxstage.pipeline.backend_steps import Output, Training, retrained, save_backend, training_vectors
from voxstage.pipeline.recording import Step, recorded
from voxstage.scoring.backend import fit_backend


@recorded("directory", heavy=True)
def train_backend(
    step: Step,
    vectors: Training,
    directory: Output,
    *,
    kind: Annotated[Literal["centred", "lda", "wccn", "plda"], "what to train"] = "plda",
) -> str:
    """Train a whole back end, sized and regularised for the data as choose_backend.sh does it."""
    data = training_vectors(step, vectors)
    return save_backend(step, retrained(fit_backend(kind, data.matrix, data.speakers), data))
