"""The quick way for a step in run.sh to see that it is up to date: the same call as last time, on the same stamps.

It imports next to nothing, since a rerun asks this of twenty steps, and their own imports take ten times as long.
Where it cannot tell, the step starts and goes by the content.
"""

import json
import os
import sys

from voxstage.jobs.revisions import REVISIONS
from voxstage.stamps import still_hold

STEPS = "steps"  # a stage's list of its steps' records


def this_call() -> list[str]:
    return [os.getcwd(), *sys.argv[1:]]


def listed_records(stage: str, listing: str) -> list[str]:
    """The paths in a list of the stage's."""
    try:
        with open(listing, "rb") as stream:
            return [os.path.abspath(os.path.join(stage, os.fsdecode(name))) for name in stream.read().splitlines()]
    except FileNotFoundError:
        return []


def add_to_stage(stage: str, record: str) -> None:
    with open(os.path.join(stage, STEPS), "ab") as stream:
        stream.write(os.fsencode(os.path.relpath(record, stage)) + b"\n")


def take_shortcut() -> bool:
    """Whether this call has nothing to do. If so, its stage now lists it."""
    stage = os.environ.get("VOXSTAGE_STAGE")
    for path in listed_records(stage, f"{stage}.before") if stage else []:
        if stage and _holds(path):
            add_to_stage(stage, path)
            return True
    return False


def _holds(path: str) -> bool:
    try:
        with open(path, "rb") as stream:
            record = json.load(stream)
        return (
            record["call"] == this_call()
            and record["directory"] == os.path.dirname(os.path.dirname(path))
            and record["revisions"] == REVISIONS
            and all(still_hold(watch["stamps"]) for watch in record["inputs"] + record["outputs"])
        )
    except (OSError, ValueError, KeyError):
        return False
