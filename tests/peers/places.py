"""Where the tests and benchmarks find what is not in the repository."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("VOXSTAGE_SHARED", ROOT.parent / "shared" / "data"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "voxstage"
KALDI = Path(os.environ.get("VOXSTAGE_KALDI", CACHE / "kaldi" / "bin"))
MD_EVAL = Path(os.environ.get("VOXSTAGE_MD_EVAL", "/usr/lib/sctk/bin/md-eval.pl"))


class Missing(Exception):
    """A peer, a data set or a download is not to be had. Users' tests skip on it; CI fails."""
