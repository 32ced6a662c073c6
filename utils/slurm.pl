#!/usr/bin/env bash
# Runs jobs on Slurm: slurm.pl [options] [JOB=1:N] LOG-FILE COMMAND... See docs/clusters.md.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.launcher slurm.pl "$@"
