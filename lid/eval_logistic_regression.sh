#!/usr/bin/env bash
# Scores vectors with a trained logistic regression. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step lid/eval_logistic_regression "$@"
