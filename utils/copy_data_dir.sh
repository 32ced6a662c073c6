#!/usr/bin/env bash
# Copies a data directory, with other ids if asked. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step copy_data_dir "$@"
