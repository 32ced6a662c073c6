#!/usr/bin/env bash
# Downloads and prepares a small part of LibriSpeech. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step download_librispeech "$@"
