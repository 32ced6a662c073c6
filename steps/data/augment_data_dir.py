#!/usr/bin/env python3
"""Copies a data directory with noise, music or babble. See --help."""

import os
import sys

# Recipes also call it as `python steps/data/augment_data_dir.py`, with any Python, so it cannot be a shell script.
path_sh = os.path.join(os.path.dirname(os.path.realpath(__file__)), "../../path.sh")
start = '. "$0" && exec "$VOXSTAGE_PYTHON" -P -m voxstage.cli.step augment_data_dir.py "$@"'
os.execvp("bash", ["bash", "-c", start, path_sh, *sys.argv[1:]])
