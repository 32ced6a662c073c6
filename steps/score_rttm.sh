#!/usr/bin/env bash
# Prints the diarization error rate of an RTTM file. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step score_rttm "$@"
