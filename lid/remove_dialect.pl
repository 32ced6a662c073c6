#!/usr/bin/env bash
# Prints a utt2lang without its dialects. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step lid/remove_dialect.pl "$@"
