"""sid/compute_min_dcf.py"""

from pathlib import Path
from typing import Annotated

from voxstage.console import say
from voxstage.corpus.score_files import read_scores
from voxstage.errors import counted, require
from voxstage.pipeline.systems import Matched, read_key
from voxstage.scoring.costs import CostOptions
from voxstage.scoring.curves import detection_curve


def compute_min_dcf(
    scores: Annotated[Path, "lines of '<enrol> <test> <score>'"],
    trials: Annotated[Path, "lines of '<enrol> <test> target|nontarget'; those without a score are left out"],
    *,
    p_target: Annotated[float, "the prior of a target trial"] = 0.01,
    c_miss: Annotated[float, "the cost of a miss"] = 1.0,
    c_fa: Annotated[float, "the cost of a false alarm"] = 1.0,
) -> None:
    """Print the lowest normalised detection cost. `voxstage evaluate` gives the other figures."""
    [cost] = CostOptions((p_target,), c_miss, c_fa).costs
    matched = Matched.of(read_key(trials), [read_scores(scores)], skip_missing=True)
    require(not matched.unused[0], f"{trials} lacks {counted(matched.unused[0], 'trial')} of {scores}")
    if matched.missing:
        say(f"note: {scores} has no score for {counted(matched.missing, 'trial')} of {trials}")
    curve = detection_curve(matched.scores[0], matched.is_target)
    lowest = curve.min_dcf(cost)
    say(f"minDCF is {lowest:.4f} at the threshold {curve.min_dcf_threshold(cost):.4f} ({cost})")
    print(f"{lowest:.4f}")
