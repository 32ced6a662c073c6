"""steps/use_model.sh"""

import os
from pathlib import Path
from typing import Annotated

from voxstage.errors import require
from voxstage.extractors.hub import pinned, revision_of
from voxstage.extractors.registry import ModelName, ModelOptions, find_model, write_link
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.trained import drafted, install_model


@recorded("directory", prints=True)
def use_model(
    step: Step,
    model: ModelName,
    directory: Annotated[Path, "the folder that will stand for it"],
    *,
    options: ModelOptions,
) -> str:
    """Fetch a finished model if need be, and make a folder that is valid as that model with these options."""
    extractor = find_model(model, options)
    step.reads_model(extractor)
    if extractor.path.resolve() == directory.resolve():
        is_plain = options.identity() == ModelOptions().identity()
        require(is_plain, f"{directory} is the model itself, and cannot also stand for it with other options")
    else:
        with drafted(step) as draft:
            hub_id = pinned(model, extractor.path) if revision_of(extractor.path) and not os.path.exists(model) else ""
            write_link(draft, extractor, extractor.path.absolute(), hub_id=hub_id)
            install_model(step, draft)
    return f"{extractor.kind}, {extractor.dim} dimensions"
