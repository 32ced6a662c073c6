#!/usr/bin/env bash
# Computes the features and the VAD that a model needs. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step make_features "$@"
