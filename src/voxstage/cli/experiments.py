"""`voxstage status`, `voxstage clean` and `voxstage pack`."""

import os
from pathlib import Path
from typing import Annotated

from voxstage.console import size
from voxstage.errors import require
from voxstage.pipeline.cleaning import Cleaning, find_cache
from voxstage.pipeline.experiment import Experiment
from voxstage.pipeline.packing import pack_experiment

Directory = Annotated[Path, "an experiment, such as exp/ecapa_eval_1a2b3c"]


def status(directory: Directory) -> None:
    """Show each stage as done, stale (and why), running, failed or not run."""
    experiment = Experiment.open(directory)
    for stage, state in experiment.statuses(live=experiment.is_running):
        print(f"stage {stage.number}  {experiment.settings.titles[stage.number]:<15} {state}")


def clean(
    work: Annotated[Path | None, "the folder that holds data/, exp/ and cache/; the current one if not given"] = None,
    *,
    features: Annotated[bool, "also free the features that can be computed again from their audio"] = False,
    dry_run: Annotated[bool, "only say what would be freed"] = False,
) -> None:
    """Free what the cache holds and no experiment or data directory uses. No finished result becomes stale."""
    cache = find_cache(Path(os.path.abspath(work or ".")))
    with cache.alone():
        cleaning = Cleaning.plan(cache, features=features)
        for kind, freed in sorted(cleaning.sizes.items()):
            print(f"{size(freed):>10}  {kind}")
        total = cleaning.sizes.total()
        if not features:
            more = Cleaning.plan(cache, features=True).sizes.total() - total
            if more > 0:
                print(f"--features true would free {size(more)} more")
        if not dry_run:
            cleaning.carry_out()
    print(f"{'would free' if dry_run else 'freed'} {size(total)} in {cache.root}")


def pack(
    directory: Directory,
    out: Annotated[Path, "a new folder"],
    *,
    trust: Annotated[bool, "open a model whose files name code, as the experiment did"] = False,
) -> None:
    """Copy an experiment's model, back ends, vectors and results into a folder that works wherever it is put."""
    require(not Experiment.open(directory).is_running, f"a run is working in {directory}; wait for it to end")
    pack_experiment(directory, out, trust=trust)
    print(f"The copy is in {out}. Its scp files name their archives from that folder.")
