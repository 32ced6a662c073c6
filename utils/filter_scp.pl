#!/usr/bin/env bash
# Prints the lines whose id is in a list. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step filter_scp.pl "$@"
