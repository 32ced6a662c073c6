"""The program behind the recipe's scripts: `python -m voxstage.cli.step [FOLDER/]NAME[.pl|.py] ...`."""

import importlib
import os
import sys

from voxstage.jobs.shortcut import take_shortcut

# A script in one of these folders is the step of its name, with these defaults for the options that it has.
DEFAULTS: dict[str, dict[str, object]] = {
    "sid": {"feat_type": "delta", "group_by": "spk"},
    "lid": {"feat_type": "sdc", "group_by": "lang-or-none", "ivector_dim": 600},
}


def main(script: str, words: list[str]) -> None:
    from voxstage.cli.guard import follow_owner, run_guarded
    from voxstage.cli.signature import call
    from voxstage.errors import require

    folder = script.partition("/")[0]
    name, suffix = os.path.splitext(os.path.basename(script))
    title = script if suffix else f"{script}.sh"

    def run() -> None:
        require(suffix != ".sh", "this script is from another version; see `voxstage init` and CHANGELOG.md")
        follow_owner()
        call(getattr(importlib.import_module(f"voxstage.steps.{name}"), name), title, words, DEFAULTS.get(folder))

    # All is on disk by then, and taking the imported modules apart in order would add a tenth to a small rerun.
    run_guarded(title, run, leave=os._exit)


if __name__ == "__main__" and not take_shortcut():
    main(sys.argv[1], sys.argv[2:])
