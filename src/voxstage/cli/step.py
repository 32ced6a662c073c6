"""The program behind the scripts in steps/, utils/ and local/: `python -m voxstage.cli.step NAME ...`."""

import importlib
import os
import sys

from voxstage.jobs.shortcut import take_shortcut


def main(name: str, words: list[str]) -> None:
    from voxstage.cli.guard import follow_owner, run_guarded
    from voxstage.cli.signature import call
    from voxstage.errors import require

    def run() -> None:
        require(name.isidentifier(), "this script is from another version; see `voxstage init` and CHANGELOG.md")
        follow_owner()
        call(getattr(importlib.import_module(f"voxstage.steps.{name}"), name), f"{name}.sh", words)

    # All is on disk by then, and taking the imported modules apart in order would add a tenth to a small rerun.
    run_guarded(f"{name.removesuffix('.sh')}.sh", run, leave=os._exit)


if __name__ == "__main__" and not take_shortcut():
    main(sys.argv[1], sys.argv[2:])
