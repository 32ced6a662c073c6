#!/usr/bin/env bash
# Copies a data directory with its long utterances in pieces. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step split_long_utts "$@"
