"""The i-vector arithmetic against its textbook form, on each engine. The GPU's engine is run on the CPU."""

import dataclasses

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from voxstage.extractors.ivector import engine as engines
from voxstage.extractors.ivector.alignment import Aligner, Pruning
from voxstage.extractors.ivector.subspace import Subspace, statistics
from voxstage.kaldi.models import FullGmm, TotalVariability
from voxstage.training import total_variability, ubm
from voxstage.training.sizing import choose_size

RNG = np.random.default_rng(0)
ROOTS = RNG.normal(size=(40, 5, 5)) / 4 + np.eye(5)
UBM = FullGmm(RNG.dirichlet(np.ones(40) * 5), RNG.normal(size=(40, 5)) * 2, ROOTS @ ROOTS.mT)
MODEL = TotalVariability(UBM.weights, RNG.normal(size=(40, 5, 30)).astype(np.float32) / 9, UBM.precisions, 20.0)
UTTERANCES = [RNG.normal(size=(length, 5)).astype(np.float32) * 2 for length in (1, 9, 300, 41000, 70)]


@pytest.fixture(params=["dense", "sparse", "torch"])
def engine(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(engines, "SPARSE_FROM_PRODUCTS", 0)
        monkeypatch.setattr(engines, "SPARSE_UP_TO", 1)
    return engines.TorchEngine("cpu") if request.param == "torch" else engines.Engine()


def subspace(engine):
    return Subspace(dataclasses.replace(MODEL, loadings=MODEL.loadings.copy()), engine)


def textbook(frames):
    scores = [
        multivariate_normal(mean, np.linalg.inv(precision)).logpdf(frames)
        for mean, precision in zip(UBM.means, UBM.precisions, strict=True)
    ]
    posteriors = softmax(np.reshape(scores, (40, -1)).T + np.log(UBM.weights), axis=1)
    scaled, prior = MODEL.precisions @ MODEL.loadings, MODEL.prior_offset * np.eye(30)[0]
    precision = np.eye(30) + np.einsum("c,cdr,cds->rs", posteriors.sum(0), MODEL.loadings, scaled)
    return np.linalg.solve(precision, prior + np.einsum("cd,cdr->r", posteriors.T @ frames, scaled)) - prior


def test_ivectors(engine):
    aligned, space = Aligner(UBM, Pruning(40, 0), engine).align(UTTERANCES), subspace(engine)
    found = np.concatenate([space.ivectors(batch) for batch in space.batches(statistics(*pair) for pair in aligned)])
    np.testing.assert_allclose(found, list(map(textbook, UTTERANCES)), atol=1e-3)


def test_training_statistics_do_not_depend_on_the_engine(engine):
    def totals(engine):
        result = total_variability.empty_totals(40, 5, 30)
        total_variability.accumulate(subspace(engine), Aligner(UBM, Pruning(), engine).align(UTTERANCES[:3]), result)
        result["scatter"], result["prior_scatter"] = result["scatter"][:, :30], result["prior_scatter"][:30]
        return result | {"diagonal": ubm.diag_statistics(UBM.to_diagonal(), UTTERANCES[:3], engine)["moments"]}

    found = totals(engine)
    for name, wanted in totals(engines.Engine()).items():
        np.testing.assert_allclose(found[name], wanted, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("columns", [20, 100, 512, 2048])
def test_top_k_with_ties(columns):
    scores = np.random.default_rng(columns).integers(0, 300, (50, columns)).astype(np.float32)
    chosen = engines.Engine().top_k(scores, 20)
    assert all(len(set(row)) == 20 for row in chosen)
    np.testing.assert_array_equal(np.sort(np.take_along_axis(scores, chosen, 1)), np.sort(scores)[:, -20:])


def test_sizes_grow_from_minutes_to_kaldis():
    sizes = [
        choose_size(int(hours * 250_000), int(hours * 800) + 4, 0, languages=False) for hours in (0.02, 1, 30, 3000)
    ]
    assert [size.gaussians for size in sizes] == [4, 64, 512, 2048]
    assert (sizes[-1].dim, sizes[-1].posterior_scale) == (400, 1)
