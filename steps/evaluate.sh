#!/usr/bin/env bash
# Measures any score file against a key. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step evaluate "$@"
