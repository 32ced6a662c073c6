#!/usr/bin/env bash
# Replaces numbers by their symbols. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step int2sym.pl "$@"
