"""`voxstage models` and `voxstage export`."""

from pathlib import Path
from typing import Annotated

from voxstage.backups import back_up
from voxstage.console import say
from voxstage.errors import require
from voxstage.extractors.hub import NAMED
from voxstage.extractors.registry import ModelName, ModelOptions, find_model
from voxstage.files import atomic


def models() -> None:
    """List the pretrained models that have a name."""
    rows = [("name", "dim", "rate", "licence", "published EER on VoxCeleb1-O", "hub id")]
    rows += [
        (name, str(model.dim), str(model.rate), model.licence, model.eer, model.hub_id) for name, model in NAMED.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print("\nAlso any hub id or model folder, and mfcc-stats. To train: ivector, train-xvector, train-ecapa.")


def export(model: ModelName, out: Annotated[Path, "the .onnx file to write"], *, options: ModelOptions) -> None:
    """Write an ECAPA or x-vector network as a float32 ONNX file, with its front end in the metadata."""
    require(out.suffix == ".onnx" or not out.exists(), f"{out} exists, and is not an .onnx file; name another")
    content = find_model(model, options).as_onnx()
    if out.exists() and out.read_bytes() != content:
        say(f"the model that was in {out} is now in {back_up(out.parent, [out.name])}")
    with atomic(out) as stream:
        stream.write(content)
