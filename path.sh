# shellcheck shell=bash
# Puts the tools on PATH. On first use in a checkout it makes .venv and installs the package there.
# To use an environment of your own, export VOXSTAGE_PYTHON=/path/to/its/bin/python.

voxstage_install() { # installs into the checkout's .venv; the argument names extras, such as "[test]"
  local venv=$VOXSTAGE_RECIPE/.venv mark
  mark=$venv/installed.$({ cat "$VOXSTAGE_RECIPE"/{pyproject.toml,constraints.txt}; echo "$venv${1:-}"; } | cksum | tr ' ' -)
  [ -f "$mark" ] && return
  flock 8 2>/dev/null || true # another first run may be installing
  [ -f "$mark" ] && return
  echo "Installing voxstage${1:-} into $venv. This takes a few minutes, once." >&2
  "$(command -v python3.11 || echo python3)" -m venv "$venv" &&
    (cd "$VOXSTAGE_RECIPE" && "$venv/bin/python" -m pip install --quiet -c constraints.txt -e ".${1:-}" >&2) &&
    "$venv/bin/python" -m compileall -q "$VOXSTAGE_RECIPE/src" >&2 && # as pip does for what it copies
    touch "$mark" && return
  echo "The install failed. voxstage needs Python 3.11 or later, with its venv module." >&2
  return 1
} 8<"$VOXSTAGE_RECIPE/constraints.txt"

voxstage_here=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
# Another recipe's path.sh was read in this shell: its Python is not ours.
[ "${VOXSTAGE_RECIPE:-$voxstage_here}" = "$voxstage_here" ] || VOXSTAGE_PYTHON=
export VOXSTAGE_RECIPE=$voxstage_here

if [ -z "${VOXSTAGE_PYTHON:-}" ]; then
  if [ -f "$VOXSTAGE_RECIPE/.python" ]; then # written by `voxstage init`
    VOXSTAGE_PYTHON=$(cat "$VOXSTAGE_RECIPE/.python")
  else
    voxstage_install "" || return 1
    VOXSTAGE_PYTHON=$VOXSTAGE_RECIPE/.venv/bin/python
  fi
fi
export VOXSTAGE_PYTHON
[[ $PATH == "${VOXSTAGE_PYTHON%/*}:"* ]] || PATH=${VOXSTAGE_PYTHON%/*}:$PATH
[[ :$PATH: == *":$VOXSTAGE_RECIPE/utils:"* ]] || PATH=$PATH:$VOXSTAGE_RECIPE/utils # last, so that a site's own launchers win
export PATH
