#!/usr/bin/env bash
# Sorts and prunes a data directory in place. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step fix_data_dir "$@"
