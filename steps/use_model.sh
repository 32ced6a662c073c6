#!/usr/bin/env bash
# Fetches a finished model, and makes a folder that stands for it. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step use_model "$@"
