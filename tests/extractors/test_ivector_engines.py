"""The i-vector arithmetic against its textbook form, on each engine. The GPU's engine is run on the CPU."""

import dataclasses

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from voxstage.extractors.ivector import engine as engines
from voxstage.extractors.ivector.alignment import Aligner, Pruning
from voxstage.extractors.ivector.subspace import Subspace, Triangle, statistics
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


def subspace(engine, weights=MODEL.weights):
    return Subspace(dataclasses.replace(MODEL, weights=weights, loadings=MODEL.loadings.copy()), engine)


def posteriors_of(frames, covariances):
    pairs = zip(UBM.means, covariances, strict=True)
    scores = [multivariate_normal(mean, covariance).logpdf(frames) for mean, covariance in pairs]
    return softmax(np.reshape(scores, (40, -1)).T + np.log(UBM.weights), axis=1)


def textbook(frames):
    """The frames' posteriors, and the mean (less the prior's) and the covariance of the i-vector."""
    posteriors = posteriors_of(frames, np.linalg.inv(UBM.precisions))
    scaled, prior = MODEL.precisions @ MODEL.loadings, MODEL.prior_offset * np.eye(30)[0]
    covariance = np.linalg.inv(np.eye(30) + np.einsum("c,cdr,cds->rs", posteriors.sum(0), MODEL.loadings, scaled))
    return posteriors, covariance @ (prior + np.einsum("cd,cdr->r", posteriors.T @ frames, scaled)) - prior, covariance


def unpacked(totals):
    """Only the upper triangles of the scatter matrices are valid."""
    packed = {name: np.atleast_2d(values) for name, values in totals.items() if name.endswith("scatter")}
    return totals | {
        name: np.triu(Triangle(30).unpack(rows, np.zeros((len(rows), 30, 30)))) for name, rows in packed.items()
    }


def test_ivectors(engine):
    aligned, space = Aligner(UBM, Pruning(40, 0), engine).align(UTTERANCES), subspace(engine)
    found = np.concatenate([space.ivectors(batch) for batch in space.batches(statistics(*pair) for pair in aligned)])
    np.testing.assert_allclose(found, [textbook(frames)[1] for frames in UTTERANCES], atol=1e-3)


def test_the_extractors_training_statistics(engine):
    found = total_variability.empty_totals(40, 5, 30)
    total_variability.accumulate(subspace(engine), Aligner(UBM, Pruning(40, 0), engine).align(UTTERANCES[:3]), found)
    found = unpacked(found)
    wanted = dict.fromkeys(found, 0)
    for frames in UTTERANCES[:3]:
        posteriors, mean, covariance = textbook(frames)
        second = np.triu(covariance + np.outer(mean, mean))
        padded = np.column_stack([frames, np.ones(len(frames))])
        wanted["scatter"] += posteriors.sum(0)[:, None, None] * second
        wanted["weighted"] += np.outer(posteriors.sum(0), mean)
        wanted["cross"] += np.einsum("tc,td,r->cdr", posteriors, frames, mean)
        wanted["moments"] += np.einsum("tc,td,te->cde", posteriors, padded, padded)
        wanted["prior_scatter"] += second[None]
        wanted["prior_sum"] += mean
        wanted["utterances"] += 1
    for name, values in wanted.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=1e-2, err_msg=name)


def test_dependent_weights_are_the_same_on_torch_as_on_numpy():
    """numpy's are tested against Kaldi."""
    weights = np.random.default_rng(1).normal(size=(40, 30)) / 20

    def results(engine, weights):
        space = subspace(engine, weights)
        aligned = list(Aligner(UBM, Pruning(40, 0), engine).align(UTTERANCES[:3]))
        totals = total_variability.empty_totals(40, 5, 30) | total_variability.empty_weight_totals(40, 30)
        total_variability.accumulate(space, aligned, totals)
        [batch] = space.batches(statistics(*pair) for pair in aligned)
        return unpacked(totals) | {"ivectors": space.ivectors(batch)}

    wanted = results(engines.Engine(), weights)
    assert not np.allclose(wanted["ivectors"], results(engines.Engine(), MODEL.weights)["ivectors"], atol=0.1)
    for name, found in results(engines.TorchEngine("cpu"), weights).items():
        np.testing.assert_allclose(found, wanted[name], rtol=1e-3, atol=1e-2, err_msg=name)


def test_the_diagonal_ubms_training_statistics(engine):
    gmm, frames = UBM.to_diagonal(), np.concatenate(UTTERANCES[:3])
    wanted = posteriors_of(frames, gmm.variances).T @ np.column_stack([frames, frames**2, np.ones(len(frames))])
    np.testing.assert_allclose(
        ubm.diag_statistics(gmm, UTTERANCES[:3], engine)["moments"], wanted, rtol=1e-3, atol=1e-2
    )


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
