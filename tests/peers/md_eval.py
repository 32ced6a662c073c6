"""NIST's md-eval, from Debian's sctk."""

import re
import subprocess

from tests.peers.places import MD_EVAL, Missing

TIMES = ("SCORED SPEAKER TIME", "MISSED SPEAKER TIME", "FALARM SPEAKER TIME", "SPEAKER ERROR TIME")


def md_eval(reference, found, *options):
    """Seconds of speech, missed speech, false alarms and confusion, to two decimals."""
    if not MD_EVAL.exists():
        raise Missing("needs NIST's md-eval (see docs/development.md)")
    command = ["perl", MD_EVAL, "-r", reference, "-s", found, *map(str, options)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [float(re.search(rf"{name} =\s*([\d.]+)", output)[1]) for name in TIMES]
