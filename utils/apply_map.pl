#!/usr/bin/env bash
# Replaces words by a table. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step apply_map.pl "$@"
