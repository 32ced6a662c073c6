"""The program behind the scripts in steps/, utils/ and local/: `python -m voxstage.cli.step NAME ...`."""

import importlib
import sys

from voxstage.cli.guard import follow_owner, run_guarded
from voxstage.cli.signature import call
from voxstage.errors import require


def main(name: str, words: list[str]) -> None:
    require(
        name.isidentifier(), "this script is from another version of voxstage; see `voxstage init` and CHANGELOG.md"
    )
    follow_owner()
    call(getattr(importlib.import_module(f"voxstage.steps.{name}"), name), f"{name}.sh", words)


if __name__ == "__main__":
    run_guarded(sys.argv[1].removesuffix(".sh") + ".sh", lambda: main(sys.argv[1], sys.argv[2:]))
