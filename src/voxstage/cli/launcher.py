"""The program behind utils/run.pl, utils/queue.pl and utils/slurm.pl."""

import os
import sys

from voxstage.cli.guard import follow_owner, run_guarded
from voxstage.jobs.launchers import local
from voxstage.jobs.launchers.request import conclude, parse


def launch(name: str, words: list[str]) -> int:
    follow_owner()
    show_log = not os.environ.pop("VOXSTAGE_SHOWS_LOGS", "")
    request = parse(words)
    if name == "run.pl":
        return conclude(name, request, local.run(request), show_log=show_log)
    from voxstage.jobs.launchers.cluster import Submission
    from voxstage.jobs.launchers.schedulers import GridEngine, Slurm

    failed = Submission(name, request, GridEngine() if name == "queue.pl" else Slurm()).run()
    return conclude(name, request, failed, show_log=False)


if __name__ == "__main__":
    run_guarded(sys.argv[1], lambda: launch(sys.argv[1], sys.argv[2:]), interrupted=2)
