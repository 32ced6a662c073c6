#!/usr/bin/env bash
# i-vectors into ivector.scp, with the means of the speakers. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step sid/extract_ivectors "$@"
