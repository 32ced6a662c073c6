#!/usr/bin/env bash
# x-vectors from one of Kaldi's networks, into xvector.scp. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../../../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step sid/nnet3/xvector/extract_xvectors "$@"
