#!/usr/bin/env bash
# Joins a data directory with a slower and a faster copy. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step perturb_data_dir_speed_3way "$@"
