"""From frames to Gaussian posteriors: selection on the diagonal UBM, full covariances for the chosen, pruning."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from voxstage.arrays import Array, batches
from voxstage.errors import require
from voxstage.extractors.ivector.engine import Engine
from voxstage.kaldi.models import DiagGmm, FullGmm

BATCH_FRAMES = 40_000
SELECT_FRAMES = 256
TILE = 48  # rows in each product. Some BLAS kernels round a row by its place, and so by its batch mates


@dataclass(frozen=True)
class Pruning:
    num_gselect: int = 20
    min_post: float = 0.025
    posterior_scale: float = 1.0

    def __post_init__(self) -> None:
        require(self.num_gselect > 0, "--num-gselect must be above 0")
        require(0 <= self.min_post < 1, "--min-post must lie from 0 up to 1")
        require(0 < self.posterior_scale < np.inf, "--posterior-scale must be above 0")


@dataclass(frozen=True)
class PruningOptions:
    """As the command line gives them. One that is not given is the model's own, or else Kaldi's default."""

    num_gselect: Annotated[int | None, "Gaussians that the diagonal model selects for each frame; Kaldi's is 20"] = None
    min_post: Annotated[float | None, "posteriors below this are pruned; Kaldi's is 0.025"] = None
    posterior_scale: Annotated[float | None, "scale on the posteriors, for correlated frames; Kaldi's is 1"] = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


class Posteriors(NamedTuple):
    """An utterance's sparse posteriors, as three arrays of one length, in the order of the Gaussians."""

    frame: Array
    gaussian: Array
    weight: Array


def quadratic_weights(gmm: DiagGmm) -> Array:
    """(2D + 1, C): `expand(frames) @` this gives each Gaussian's log-likelihood."""
    return np.hstack([gmm.means / gmm.variances, -0.5 / gmm.variances, gmm.constants()[:, None]]).T


def expand(frames: Array) -> Array:
    return np.hstack([frames, frames**2, np.ones((len(frames), 1), frames.dtype)])


def runs(values: Array) -> Iterator[tuple[int, slice]]:
    """Each value of a sorted array, with the stretch that it fills."""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    stops = [*starts[1:].tolist(), len(values)]
    return zip(values[starts].tolist(), map(slice, starts.tolist(), stops), strict=True)


class Aligner:
    def __init__(self, ubm: FullGmm, pruning: Pruning, engine: Engine) -> None:
        self.engine, self.pruning = engine, pruning
        self.count = len(ubm.weights)
        self.index_type = np.min_scalar_type(self.count)  # numpy sorts 16-bit integers in linear time
        self.selector = engine.put(quadratic_weights(ubm.to_diagonal()))
        # With precision = L L', the log-likelihood is a constant - |[x, 1] @ [L; -mean L]|^2 / 2.
        factors = np.linalg.cholesky(ubm.precisions)
        self.whiteners = engine.put(np.concatenate([factors, -ubm.means[:, None] @ factors], axis=1))
        volume = np.log(factors.diagonal(0, 1, 2)).sum(1) - 0.5 * ubm.means.shape[1] * np.log(2 * np.pi)
        self.constants = (np.log(ubm.weights) + volume).astype(np.float32)
        self.log_likelihood = 0.0  # of all frames so far

    def align(self, utterances: Iterable[Array]) -> Iterator[tuple[Array, Posteriors]]:
        for batch in batches(utterances, BATCH_FRAMES, len):
            frames = np.concatenate(batch) if len(batch) > 1 else batch[0]
            chosen = np.concatenate([self._select(utterance) for utterance in batch])
            # More than one round only for a single long utterance.
            rounds = [slice(first, first + BATCH_FRAMES) for first in range(0, len(frames), BATCH_FRAMES)]
            weights = np.concatenate(
                [self._prune(self._log_likelihoods(frames[rows], chosen[rows])) for rows in rounds]
            )
            first = 0
            for utterance in batch:
                rows = slice(first, first := first + len(utterance))
                places = np.flatnonzero(weights[rows] > 0)
                gaussians = chosen[rows].reshape(-1)[places]
                places = places[order := np.argsort(gaussians, kind="stable")]
                yield (
                    utterance,
                    Posteriors(places // chosen.shape[1], gaussians[order], weights[rows].reshape(-1)[places]),
                )

    def _select(self, frames: Array) -> Array:
        k, step = min(self.pruning.num_gselect, self.count), SELECT_FRAMES * self.engine.slab
        blocks = (self.engine.put(expand(frames[first : first + step])) for first in range(0, len(frames), step))
        return np.concatenate([self.engine.top_k(block @ self.selector, k) for block in blocks]).astype(self.index_type)

    def _log_likelihoods(self, frames: Array, chosen: Array) -> Array:
        """(n, k). The frames that chose a Gaussian are gathered into tiles, and each tile is one product."""
        engine, flat = self.engine, chosen.reshape(-1)
        order = np.argsort(flat, kind="stable")
        counts = np.bincount(flat, minlength=self.count)
        tiles = -(-counts // TILE)
        slots = np.arange(len(flat)) + np.repeat(
            (np.cumsum(tiles) - tiles) * TILE - (np.cumsum(counts) - counts), counts
        )
        members = np.zeros(tiles.sum() * TILE, np.int64)
        members[slots] = order // chosen.shape[1]
        rows = engine.put(members.reshape(-1, TILE), np.int64)
        owners = engine.put(np.repeat(np.arange(self.count), tiles), np.int64)
        padded = engine.put(np.hstack([frames, np.ones((len(frames), 1), np.float32)]))
        distances, step = engine.empty(len(rows), TILE), 16 * engine.slab
        for first in range(0, len(rows), step):
            part = slice(first, first + step)
            whitened = padded[rows[part]] @ self.whiteners[owners[part]]
            distances[part] = engine.xp.einsum("tij,tij->ti", whitened, whitened)
        result = np.empty(len(flat), np.float32)
        result[order] = engine.get(distances).reshape(-1)[slots]
        return self.constants[chosen] - 0.5 * result.reshape(chosen.shape)

    def _prune(self, scores: Array) -> Array:
        best = scores.max(1, keepdims=True)
        weights = np.exp(np.maximum(scores - best, -80))  # clear of denormal numbers, which are slow
        total = weights.sum(1, keepdims=True)
        self.log_likelihood += float((best + np.log(total)).sum(dtype=np.float64))
        weights *= weights >= np.minimum(self.pruning.min_post * total, 1)  # the best one always stays
        return weights * (self.pruning.posterior_scale / weights.sum(1, keepdims=True))
