#!/usr/bin/env bash
# Describes the features of a model that is yet to be trained. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step make_front_end "$@"
