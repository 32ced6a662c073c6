#!/usr/bin/env bash
# Writes a data directory for a part of LibriSpeech. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step prepare_librispeech "$@"
