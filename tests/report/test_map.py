import numpy as np
import pytest
from sklearn.manifold import TSNE, trustworthiness

import voxstage
from voxstage.report.tsne import tsne
from voxstage.scoring.means import unit_length


def test_the_map_keeps_neighbours_as_well_as_scikit_learns(shared):
    vectors = voxstage.load("mfcc-stats").embed_files(sorted(shared.glob("speechocean/eval/*/*"))[::2])
    unit = unit_length(vectors - vectors.mean(0))
    theirs = trustworthiness(unit, TSNE(perplexity=20, random_state=0).fit_transform(unit))
    assert trustworthiness(unit, tsne(unit, 20)) > theirs - 0.01 > 0.9


@pytest.mark.parametrize("vectors", [np.zeros((5, 3)), np.eye(5), np.repeat(np.eye(2), 9, axis=0)])
def test_few_or_equal_points_get_finite_places(vectors):
    assert np.isfinite(tsne(vectors, (len(vectors) - 1) / 3)).all()
