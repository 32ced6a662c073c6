#!/usr/bin/env bash
# Energy VAD into <data>/vad.scp. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step lid/compute_vad_decision "$@"
