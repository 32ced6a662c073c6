#!/usr/bin/env bash
# A full-covariance UBM for languages. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step lid/train_full_ubm "$@"
