#!/usr/bin/env bash
# Prints a utt2spk, given a spk2utt. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step spk2utt_to_utt2spk.pl "$@"
