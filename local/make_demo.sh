#!/usr/bin/env bash
# Makes the demo corpus of synthetic voices. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step make_demo "$@"
