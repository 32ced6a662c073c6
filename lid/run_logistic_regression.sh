#!/usr/bin/env bash
# Trains a logistic regression on languages, and scores the test data. See --help.
# shellcheck source=path.sh
. "$(dirname -- "$(readlink -f -- "$0")")/../path.sh" || exit 1
exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step lid/run_logistic_regression "$@"
