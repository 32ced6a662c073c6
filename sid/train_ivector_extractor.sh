#!/usr/bin/env bash
# An i-vector extractor for speakers. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step sid/train_ivector_extractor "$@"
