#!/usr/bin/env bash
# Says who spoke when. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step diarize "$@"
