"""What utils/stages.sh calls before the first stage of run.sh and after its last. Not for use by hand."""

import dataclasses
import json
import re
import shutil
import sys
import time
from pathlib import Path

from voxstage.cli.guard import follow_owner, run_guarded
from voxstage.console import say
from voxstage.files import remove_drafts
from voxstage.jobs.cache import SHARED, Cache
from voxstage.jobs.lock import acquire
from voxstage.pipeline.experiment import Experiment, RunSettings

LOCK_DESCRIPTOR = 9  # run.sh keeps it open, so the lock lasts from `begin` to the end of the run
STAGE_LINE = re.compile(r"""^\s*begin_stage\s+(\d+)\s+["']?([^"'#\n]*)""", re.MULTILINE)


def locate(script: str, *assignments: str) -> None:
    """Check the options. Print the work folder, the tag and the run's settings, a line each."""
    from voxstage.cli.run_options import RunOptions

    started = time.time()
    options = RunOptions.parse(dict(word.split("=", 1) for word in assignments))
    titles = {int(number): title.strip() for number, title in STAGE_LINE.findall(Path(script).read_text())}
    settings = RunSettings(started, titles, options.for_records(), options.corpora)
    options.directory.mkdir(parents=True, exist_ok=True)
    print(options.work, options.name, json.dumps(dataclasses.asdict(settings)), sep="\n")


def begin(work: str, tag: str, first_stage: str, is_default_tag: str, settings: str) -> None:
    """Take the experiment, and print the stage to start at."""
    experiment = Experiment(Path(work, "exp", tag), RunSettings.from_json(json.loads(settings)))
    acquire(LOCK_DESCRIPTOR, experiment.directory)
    Cache.find(experiment.directory, root=Path(work, SHARED)).create()
    remove_drafts(experiment.directory)
    first = int(first_stage)
    is_new = RunSettings.read(experiment.directory) is None
    if first > 0 and is_new and is_default_tag == "true" and _branch_off(experiment, Path(work)):
        first = 0
    experiment.check_can_start_at(first)
    _unlink_extractor(experiment.directory / "extractor")
    experiment.settings.write(experiment.directory)
    print(first)


def _branch_off(new: Experiment, work: Path) -> bool:
    """Start a new experiment from the prepared tables of the latest one that differs from it only in its options."""
    found = {folder: RunSettings.read(folder) for folder in new.directory.parent.iterdir()}
    variants = {
        folder.name: settings.started
        for folder, settings in found.items()
        if settings
        and settings.corpora == new.settings.corpora
        and (work / "data" / f"{folder.name}.prepared").is_dir()
    }
    if not variants:
        return False
    latest = max(variants, key=variants.__getitem__)
    say(f"These options make a new experiment, {new.directory}. It starts from the tables and the work of {latest}.")
    source, target = (work / "data" / f"{tag}.prepared" for tag in (latest, new.directory.name))
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(".backup", "split*"), dirs_exist_ok=True)
    return True


def _unlink_extractor(extractor: Path) -> None:
    """In a folder of version 0.1.0 it is a link, through which stage 2 would write into the model that it leads to."""
    if extractor.is_symlink():
        say(f"note: {extractor} was a link, and stage 2 makes it a folder. The model is still at {extractor.resolve()}")
        extractor.unlink()


def finish(directory: str, last_stage: str) -> None:
    print(Experiment.open(Path(directory)).summary(time.time(), int(last_stage)))


def main(action: str, *words: str) -> None:
    follow_owner()
    {"locate": locate, "begin": begin, "finish": finish}[action](*words)  # type: ignore[operator]


if __name__ == "__main__":
    run_guarded("run.sh", lambda: main(*sys.argv[1:]))
