#!/usr/bin/env bash
# Replaces symbols by their numbers. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step sym2int.pl "$@"
