"""Models are made once for a work folder, and one that would be replaced is moved aside."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from voxstage.backups import files_under, install
from voxstage.console import say
from voxstage.corpus.training_record import RECORD
from voxstage.extractors.folder import CARD, LINK
from voxstage.files import read_json
from voxstage.jobs.revisions import REVISIONS
from voxstage.keys import key_of
from voxstage.pipeline.recording import Step

# These belong to one extractor, and would mislead beside another.
_TRAINED_FILES = ("final.ie", "weights.npz", "history.json", "delta_opts", RECORD)
EXTRACTOR_FILES = (*_TRAINED_FILES, "conf/mfcc.conf", "conf/fbank.conf")
MODEL_FILES = (CARD, "final.dubm", "final.ubm", "conf", "mfcc.conf", "fbank.conf", "vad.conf", *_TRAINED_FILES)


def install_model(step: Step, new: Path, watched: Sequence[str] = ()) -> None:
    """`watched` are the step's own files, where a later step may write the others again in the same folder."""
    card = step.directory / CARD
    if card.exists() and read_json(card).get("kind") == LINK and read_json(new / CARD)["kind"] == LINK:
        card.unlink()  # it only named a model, which is still where it was
    install(new, step.directory, what="the model", whole=MODEL_FILES, superseded=EXTRACTOR_FILES)
    step.wrote(*(watched or files_under(new)))


@contextmanager
def drafted(step: Step) -> Iterator[Path]:
    """An empty folder, for files that are then installed."""
    folder = step.directory / f"partial.{step.name}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _key(kind: str, inputs: Sequence[object]) -> str:
    return key_of(kind, REVISIONS[kind], *inputs)


def is_in_place(step: Step, kind: str, inputs: Sequence[object]) -> bool:
    """Whether the step's folder still holds what it made from these inputs."""
    if step.force or step.previous is None or step.previous.key != _key(kind, inputs):
        return False
    return all(map(step.is_as_written, step.last_outputs()))


def obtain(
    step: Step,
    kind: str,
    inputs: Sequence[object],
    train: Callable[[Path, Path], None],
    place: Callable[[Step, Path], None] = install_model,
) -> None:
    """See that the step's folder holds the model of these inputs: as it is, from the cache, or newly trained.

    `train` is given a scratch folder, which a later attempt finds again, and the folder to write the model to.
    """
    step.key = _key(kind, inputs)
    if is_in_place(step, kind, inputs):
        step.wrote(*(output.path for output in step.last_outputs()))
        say(f"  {step.name}: what is in {step.directory} was made from the same inputs")
        return
    scratch = step.directory / f"partial.{kind}.{step.key}"
    result = scratch / "result"
    shutil.rmtree(scratch if step.force else result, ignore_errors=True)
    if not step.force and step.cache.restore_model(step.key, result):
        say(f"  {step.name}: taken from the cache, where it was made from the same inputs")
    else:
        shutil.rmtree(result, ignore_errors=True)
        result.mkdir(parents=True)
        train(scratch, result)
        if step.cache.is_shared:
            step.cache.keep_model(step.key, result)
    place(step, result)
    for attempt in step.directory.glob(f"partial.{kind}.*"):
        shutil.rmtree(attempt)
