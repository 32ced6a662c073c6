"""A copy of an experiment that needs neither its work folder nor a download."""

import os
import shutil
from pathlib import Path

from voxstage.corpus.datadir import read_locations
from voxstage.corpus.training_record import RECORD
from voxstage.errors import require
from voxstage.extractors.folder import LINK, read_card
from voxstage.extractors.registry import ModelOptions, open_model, write_link
from voxstage.files import write_lines
from voxstage.jobs.cache import PRIVATE, Cache
from voxstage.jobs.cached_map import Context
from voxstage.kaldi.archives import Loader, encode, write_vectors
from voxstage.pipeline.experiment import SETTINGS
from voxstage.pipeline.probes import SETTINGS_FILES
from voxstage.pipeline.provenance import VECTORS
from voxstage.scoring.vectors import MadeBy

# What only a rerun needs.
LEFT_OUT = shutil.ignore_patterns(".*", "log", "q", "stages", "partial.*", "pretrained", PRIVATE, SETTINGS)
BESIDE_WEIGHTS = (*SETTINGS_FILES, RECORD, "*.index.json", "*.py", "LICENSE*", "README*")


def pack_experiment(experiment: Path, target: Path, *, trust: bool) -> None:
    """The target is there whole or not at all."""
    target = Path(os.path.abspath(target))
    require(not target.exists() or not any(target.iterdir()), f"{target} is not empty; name a new folder")
    require(not target.resolve().is_relative_to(experiment.resolve()), f"{target} lies in {experiment}")
    draft = target.with_name(f".{target.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        shutil.copytree(experiment, draft, ignore=LEFT_OUT, copy_function=shutil.copyfile)
        for scp in sorted(draft.rglob("*.scp")):
            if scp.name != "wav.scp":
                _copy_entries(experiment / scp.relative_to(draft), scp, draft)
        if (experiment / "extractor").exists():
            _copy_model(experiment, draft / "extractor", ModelOptions(trust=trust))
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy_entries(original: Path, scp: Path, root: Path) -> None:
    """Into an archive beside the scp file, whose paths start from the copy's top folder."""
    VECTORS.read(original, "", Context(Cache.find(root), root))  # which refuses damaged entries
    with Loader() as loader:
        write_vectors(scp, ((key, encode(loader.load(key, place))) for key, place in read_locations(original).items()))
    lines = (line.replace(f" {root}/", " ", 1) for line in scp.read_text("utf-8").split("\n") if line)
    write_lines(scp, lines)


def _copy_model(experiment: Path, folder: Path, options: ModelOptions) -> None:
    model = open_model(experiment / "extractor", options)
    made_by = MadeBy.read(experiment).fingerprint
    require(made_by in ("", model.fingerprint), f"the model has changed since {experiment} was run; run it again")
    if read_card(folder)[0]["kind"] != LINK:
        return
    home = folder / "model"
    files = {path: Path(path.name) for path in [*model.files, *filter(Path.is_file, model.described_by)]}
    if model.path.is_dir():
        beside = (path for pattern in BESIDE_WEIGHTS for path in model.path.glob(pattern) if path.is_file())
        files |= {path: path.relative_to(model.path) for path in beside}
    for path, name in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, home / name)
    entry = Path(home.name) if model.path.is_dir() else Path(home.name, model.path.name)
    changes = {name: f"{home.name}/{files[Path(value)]}" for name, value in model.options.files().items()}
    write_link(folder, model, entry, changes=changes)
    copy = open_model(folder, options)
    is_whole = copy.fingerprint == model.fingerprint and all(path.is_relative_to(folder) for path in copy.files)
    require(is_whole, f"{model.path} names files outside its folder; put them beside it, and run the experiment again")
