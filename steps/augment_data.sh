#!/usr/bin/env bash
# Adds augmented copies of the utterances to a data directory. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step augment_data "$@"
