#!/usr/bin/env bash
# Adapts a PLDA back end to a new domain, without labels. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step adapt_plda "$@"
