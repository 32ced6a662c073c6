#!/usr/bin/env bash
# Prints a spk2utt, given a utt2spk. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step utt2spk_to_spk2utt.pl "$@"
