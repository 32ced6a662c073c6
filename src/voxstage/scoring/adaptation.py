"""Adapting a back end to unlabelled vectors of a new domain.

Kaldi's method puts three quarters of all unexpected variance within speakers. To a model of a few dozen speakers,
most of what is unexpected is the new speakers themselves, so it learns to ignore what tells them apart. Here the two
parts are measured: a vector's nearest neighbours are nearly always its own speaker's.
"""

import dataclasses

import numpy as np

from voxstage.arrays import Array
from voxstage.errors import require
from voxstage.kaldi.models import Plda
from voxstage.scoring.backend import Backend
from voxstage.scoring.means import normalise_length
from voxstage.scoring.plda import adapt_plda
from voxstage.scoring.scatter import diagonalise, shrunk

NEIGHBOURS = 3
MAX_QUERIES, BLOCK = 5000, 256  # vectors whose neighbours are found, and how many at a time
WEIGHT = 0.5  # of the new domain's covariances, against the model's own
MIN_VECTORS = 100
# The directions between speakers, times their share of the variance. Adaptation did harm with one or two LibriSpeech
# readers, who give under 2.5; five give about 3.5, and eight over 5.
MIN_VARIETY = 4.0


def _start(backend: Backend, vectors: Array) -> Array:
    return normalise_length(vectors) if backend.normalise_first else vectors


def _recentred(backend: Backend, vectors: Array) -> Backend:
    """The calibration was for the old domain, so it goes."""
    if backend.mean is not None:
        backend = dataclasses.replace(backend, mean=_start(backend, vectors).mean(0, dtype=np.float64))
    return dataclasses.replace(backend, calibration=None, held_out_eer=None, is_adapted=True)


def _neighbours(backend: Backend, vectors: Array, rows: Array) -> Array:
    """(rows, NEIGHBOURS) by the back end's own scores."""
    probes = backend.probe_side(vectors)
    found = []
    for block in np.array_split(rows, -(-len(rows) // BLOCK)):
        scores = backend.enrol_side(vectors[block]) @ probes.T
        scores[np.arange(len(block)), block] = -np.inf
        found.append(np.argpartition(scores, -NEIGHBOURS, axis=1)[:, -NEIGHBOURS:])
    return np.concatenate(found)


def _domain_covariances(backend: Backend, vectors: Array) -> tuple[Array, Array]:
    """Within and between speakers, after the back end's projection."""
    projected = backend.project(vectors).astype(np.float64)
    rows = np.arange(0, len(vectors), -(-len(vectors) // MAX_QUERIES))
    differences = (projected[rows, None] - projected[_neighbours(backend, vectors, rows)]).reshape(
        -1, projected.shape[1]
    )
    within = differences.T @ differences / (2 * len(differences))
    values, axes = np.linalg.eigh(np.atleast_2d(np.cov(projected.T)) - within)
    return within, axes * np.maximum(values, 0) @ axes.T


def _rank(covariance: Array) -> float:
    """The participation ratio: over how many directions the variance is spread."""
    return float(np.trace(covariance) ** 2 / max(np.sum(covariance**2), 1e-30))


def can_adapt(backend: Backend) -> bool:
    return backend.mean is not None or backend.plda is not None


def check_domain(vectors: Array, name: str) -> None:
    """Refuse vectors that are too few, or of too few people, to stand for a domain."""
    require(
        len(vectors) >= MIN_VECTORS, f"adaptation needs {MIN_VECTORS} vectors at least, but {name} has {len(vectors)}"
    )
    within, between = _domain_covariances(Backend(mean=normalise_length(vectors).mean(0)), vectors)
    require(
        _rank(between) * np.trace(between) >= MIN_VARIETY * np.trace(within + between),
        f"{name} seems to hold only a few speakers, or one utterance of each, so adaptation would take their voices "
        "for the domain. It needs about ten speakers or more, with several utterances each",
    )


def check_one_domain(training: Array, enrolment: Array, test: Array) -> None:
    """An adapted back end takes both sides of a trial to be of the new domain."""
    old, side, new = (normalise_length(vectors).mean(0) for vectors in (training, enrolment, test))
    require(
        np.linalg.norm(side - new) <= np.linalg.norm(side - old),
        "--enroll is more like --train than like --data, so a back end that is adapted to --data would not fit it. "
        "Leave out --adapt",
    )


def adapted(backend: Backend, vectors: Array) -> Backend:
    """Centred on the vectors and, if it has a PLDA, with that moved halfway to their covariances."""
    backend = _recentred(backend, vectors)
    if backend.plda is None:
        return backend
    within, between = _domain_covariances(backend, vectors)
    dim = len(within)
    within = shrunk(within, dim / (dim + len(vectors)))
    between = shrunk(between, dim / (dim + 5 * _rank(between)))
    back = np.linalg.inv(backend.plda.transform)
    within = WEIGHT * within + (1 - WEIGHT) * back @ back.T
    between = WEIGHT * between + (1 - WEIGHT) * back * backend.plda.psi @ back.T
    centre = backend.project(vectors).mean(0, dtype=np.float64)
    return dataclasses.replace(backend, plda=Plda(centre, *diagonalise(within, between)))


def adapted_as_kaldi(backend: Backend, vectors: Array, within_share: float, between_share: float) -> Backend:
    backend = _recentred(backend, vectors)
    assert backend.plda
    plda = adapt_plda(backend.plda, backend.project(vectors), within_share, between_share)
    return dataclasses.replace(backend, plda=plda)
