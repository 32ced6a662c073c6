"""The revision of each computation whose results are kept. It is part of their keys.

Raise one whenever a change to the code, or to a default, gives another result for the same inputs and options.
What is made from that result follows by itself, since its key holds the other's.
"""

REVISIONS = {
    "digests": 1,
    "features": 1,  # decoding, resampling and the analysis
    "vad": 1,
    "vectors": 1,
    "examples": 1,
    "posteriors": 1,
    "turns": 1,
    "diag_ubm": 1,
    "full_ubm": 1,
    "ivector_extractor": 1,
    "network": 1,
    "backends": 1,
    "steps": 1,  # all that a step computes anew each time that it runs: tables, means, scores and the report
}
