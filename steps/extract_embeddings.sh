#!/usr/bin/env bash
# Extracts embeddings with any model, and averages them by speaker. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step extract_embeddings "$@"
