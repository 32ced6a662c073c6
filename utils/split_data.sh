#!/usr/bin/env bash
# Splits a data directory into pieces of equal duration. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step split_data "$@"
