"""steps/make_cohort.sh"""

from pathlib import Path
from typing import Annotated, Literal

from voxstage.errors import require
from voxstage.pipeline.backend_steps import Input, Output, open_backend, retrained, save_backend, training_vectors
from voxstage.pipeline.recording import Step, recorded
from voxstage.scoring.backend import with_cohort


@recorded("directory", heavy=True)
def make_cohort(
    step: Step,
    vectors: Annotated[Path, "vectors of speakers who are not in the trials"],
    source: Input,
    directory: Output,
    *,
    norm: Annotated[Literal["s-norm", "as-norm"], "over the whole cohort, or over each vector's nearest"] = "as-norm",
    top: Annotated[int, "how many are the nearest; 0 is 300, or a third of a small cohort"] = 0,
) -> str:
    """Add score normalisation to a back end."""
    require(top == 0 or top > 1, "--top must be at least 2")
    data = training_vectors(step, vectors)
    backend = with_cohort(open_backend(step, source), norm, data.matrix, data.speakers, top)
    return save_backend(step, retrained(backend, data))
