#!/usr/bin/env bash
# Runs the tests, after installing what they need. Arguments go to pytest.
# VOXSTAGE_TEST_PYTHON names another Python, which has this checkout installed with its [test] extra.
set -euo pipefail
cd "$(dirname "$0")"
unset VOXSTAGE_RECIPE
export VOXSTAGE_PYTHON=${VOXSTAGE_TEST_PYTHON:-}
# shellcheck source=path.sh
. ./path.sh
[ -n "${VOXSTAGE_TEST_PYTHON:-}" ] || voxstage_install "[test]"
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 # the workers share the cores
workers=$(($(env -u OMP_NUM_THREADS nproc) + 1))  # one more, since some tests mostly wait for a scheduler
exec "$VOXSTAGE_PYTHON" -m pytest -q -n "$workers" --maxprocesses 8 --dist loadscope --no-loadscope-reorder "$@"
