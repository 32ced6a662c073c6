#!/usr/bin/env python3
"""The lowest detection cost of a score file. See --help."""

import os
import sys

# Recipes also call it as `python sid/compute_min_dcf.py`, with any Python, so it cannot be a shell script.
path_sh = os.path.join(os.path.dirname(os.path.realpath(__file__)), "../path.sh")
start = '. "$0" && exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step sid/compute_min_dcf.py "$@"'
os.execvp("bash", ["bash", "-c", start, path_sh, *sys.argv[1:]])
