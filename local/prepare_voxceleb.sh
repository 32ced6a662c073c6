#!/usr/bin/env bash
# Writes a data directory for VoxCeleb 1 or 2. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step prepare_voxceleb "$@"
