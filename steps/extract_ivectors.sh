#!/usr/bin/env bash
# Extracts i-vectors, and averages them by speaker or language. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step extract_ivectors "$@"
