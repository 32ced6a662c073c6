#!/usr/bin/env bash
# Trains or fine-tunes an x-vector network. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step train_xvector "$@"
