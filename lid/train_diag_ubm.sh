#!/usr/bin/env bash
# A diagonal UBM for languages, on shifted delta cepstra. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step lid/train_diag_ubm "$@"
