#!/usr/bin/env bash
# Writes the factors for a logistic regression's priors. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step lid/balance_priors_to_test.pl "$@"
