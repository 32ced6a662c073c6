#!/usr/bin/env bash
# Trains a full-covariance UBM. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step train_full_ubm "$@"
