"""The posterior of the i-vector, for many utterances at once.

With counts N_c, centred sums F_c and whitened loadings T_c, the precision is L = I + sum_c N_c T_c' T_c and the mean
is inv(L) sum_c T_c' F_c. The first sum is where the time goes. Over a batch it is one product of the (utterances, C)
counts with the (C, R^2 / 2) table of all T_c' T_c. That table is never held whole: a few rows of each T_c' T_c are
derived, used for the whole batch, and dropped.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from voxstage.arrays import Array, batches
from voxstage.extractors.ivector.alignment import BATCH_FRAMES, Aligner, Posteriors, runs
from voxstage.extractors.ivector.engine import Engine, Tensor
from voxstage.extractors.ivector.weights import WeightModel
from voxstage.kaldi.models import TotalVariability
from voxstage.long_arrays import Series, blocks

PANEL_ROWS = 24
BATCH_BYTES = 1.2e9
MAX_BATCH = 1024


class Statistics(NamedTuple):
    """Baum-Welch statistics for the K Gaussians that an utterance touches."""

    gaussians: Array  # (K,)
    counts: Array  # (K,)
    sums: Array  # (K, D)


def statistics(frames: Array, posteriors: Posteriors) -> Statistics:
    from scipy.sparse import csr_array

    starts = np.flatnonzero(np.diff(posteriors.gaussian.astype(np.int64), prepend=-1))
    # The rounding of float32 sums grows with their length.
    weight = posteriors.weight.astype(np.float64 if len(frames) > 10_000 else np.float32, copy=False)
    table = csr_array((weight, posteriors.frame, np.append(starts, len(weight))), shape=(len(starts), len(frames)))
    counts, sums = np.add.reduceat(weight, starts), table @ frames
    return Statistics(posteriors.gaussian[starts], counts.astype(np.float32), sums.astype(np.float32))


def statistics_of(utterances: Iterable[Series], aligner: Aligner) -> Iterator[Statistics]:
    """A long utterance is aligned in parts, whose statistics add up."""
    part_counts: deque[int] = deque()

    def parts() -> Iterator[Array]:
        for frames in utterances:
            part_counts.append(-(-len(frames) // BATCH_FRAMES))
            yield from blocks(frames, BATCH_FRAMES)

    found = (statistics(*pair) for pair in aligner.align(parts()))
    for first in found:
        more = part_counts.popleft() - 1
        yield _added(chain([first], islice(found, more)), aligner.count, first.sums.shape[1]) if more else first


def _added(parts: Iterable[Statistics], gaussians: int, dim: int) -> Statistics:
    counts = np.zeros(gaussians)
    sums = np.zeros((gaussians, dim))
    for part in parts:
        counts[part.gaussians] += part.counts
        sums[part.gaussians] += part.sums
    used = np.flatnonzero(counts)
    return Statistics(used, counts[used].astype(np.float32), sums[used].astype(np.float32))


@dataclass(frozen=True)
class Batch:
    """The statistics of several utterances, regrouped by Gaussian."""

    counts: Tensor  # (utterances, C)
    owners: Tensor  # (entries,) the utterance of each entry
    entry_counts: Tensor  # (entries,)
    sums: Tensor  # (entries, D)
    spans: list[tuple[int, slice]]  # each Gaussian's entries


class Triangle:
    """The upper triangle of an (R, R) matrix in one row: panels of a few rows each, from the diagonal rightwards."""

    def __init__(self, dim: int) -> None:
        self.dim, self.size = dim, 0
        self.panels: list[tuple[slice, slice]] = []  # rows of the matrix, and their place in the row
        for first in range(0, dim, PANEL_ROWS):
            rows = slice(first, min(first + PANEL_ROWS, dim))
            self.panels.append((rows, slice(self.size, self.size + (rows.stop - first) * (dim - first))))
            self.size = self.panels[-1][1].stop

    def unpack(self, packed: Tensor, matrices: Tensor) -> Tensor:
        for rows, place in self.panels:
            matrices[:, rows, rows.start :] = packed[:, place].reshape(len(packed), rows.stop - rows.start, -1)
        return matrices

    def pack(self, matrices: Tensor, packed: Tensor) -> None:
        for rows, place in self.panels:
            packed[:, place] = matrices[:, rows, rows.start :].reshape(len(packed), -1)


class Subspace:
    def __init__(self, model: TotalVariability, engine: Engine) -> None:
        """Takes over `model.loadings`, which is whitened in place."""
        self.engine = engine
        self.count, self.features, self.dim = model.loadings.shape
        self.triangle = Triangle(self.dim)
        # Centring on the prior mean gives the i-vector less its offset, as Kaldi writes it, with no cancellation.
        self.means = engine.put(model.prior_offset * model.loadings[:, :, 0])
        self.weights = WeightModel(model.weights, model.prior_offset, engine) if model.weights.ndim == 2 else None
        factors = np.linalg.cholesky(model.precisions).astype(np.float32)
        for loading, factor in zip(model.loadings, factors, strict=True):
            loading[:] = factor.T @ loading
        self.factors, self.loadings = engine.put(factors), engine.put(model.loadings)

    def batches(self, utterances: Iterable[Statistics], budget: float = BATCH_BYTES) -> Iterator[Batch]:
        def cost(stats: Statistics) -> float:
            return max(4 * self.triangle.size + 3 * stats.sums.nbytes, budget / MAX_BATCH)

        return map(self._regroup, batches(utterances, budget, cost))

    def ivectors(self, batch: Batch) -> Array:
        """(utterances, R)."""
        linear = self.linear_terms(batch)
        systems = self.systems(batch, linear, self.quadratic_terms(batch))
        solved = [self.engine.solve(matrices, linear[rows]) for rows, matrices in systems]
        return np.concatenate([self.engine.get(part) for part in solved])

    def systems(self, batch: Batch, linear: Tensor, quadratic: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The `precisions`. If the weights depend on the i-vector, they and their rows of `linear` gain its terms."""
        for rows, matrices in self.precisions(quadratic):
            if self.weights:
                self.weights.add_terms(batch.counts[rows], matrices, linear[rows])
            yield rows, matrices

    def linear_terms(self, batch: Batch) -> Tensor:
        result = self.engine.zeros(len(batch.counts), self.dim)
        for gaussian, span in batch.spans:
            centred = batch.sums[span] - batch.entry_counts[span, None] * self.means[gaussian]
            result[batch.owners[span]] += centred @ self.factors[gaussian] @ self.loadings[gaussian]
        return result

    def quadratic_terms(self, batch: Batch) -> Tensor:
        """(utterances, triangle.size): sum_c N_c T_c' T_c."""
        engine, counts, loadings = self.engine, batch.counts, self.loadings
        if len(batch.spans) < self.count // 2:
            used = engine.put(np.array([gaussian for gaussian, _ in batch.spans]), np.int64)
            counts, loadings = counts[:, used], loadings[used]
        result = engine.empty(len(counts), self.triangle.size)
        multiply = engine.multiplier(counts, self.triangle.size)
        room = engine.empty(len(loadings) * PANEL_ROWS * self.dim)
        for rows, place in self.triangle.panels:
            table = room[: len(loadings) * (place.stop - place.start)].reshape(
                len(loadings), rows.stop - rows.start, -1
            )
            engine.xp.matmul(loadings[:, :, rows].mT, loadings[:, :, rows.start :], out=table)
            multiply(table.reshape(len(loadings), -1), result[:, place])
        return result

    def precisions(self, quadratic: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """A few utterances' (n, R, R) precisions at a time, upper triangles only, in a buffer that is used again."""
        step = min(len(quadratic), self.engine.slab * max(1, 2**18 // self.dim**2))
        room = self.engine.zeros(step, self.dim, self.dim)
        for first in range(0, len(quadratic), step):
            rows = slice(first, min(first + step, len(quadratic)))
            matrices = self.triangle.unpack(quadratic[rows], room[: rows.stop - first])
            matrices.reshape(len(matrices), -1)[:, :: self.dim + 1] += 1
            yield rows, matrices

    def _regroup(self, utterances: Sequence[Statistics]) -> Batch:
        gaussians, entry_counts, sums = (np.concatenate(part) for part in zip(*utterances, strict=True))
        owners = np.repeat(np.arange(len(utterances)), [len(stats.gaussians) for stats in utterances])
        counts = np.zeros((len(utterances), self.count), np.float32)
        counts[owners, gaussians] = entry_counts
        order, put = np.argsort(gaussians, kind="stable"), self.engine.put
        spans = list(runs(gaussians[order].astype(np.int64)))
        return Batch(put(counts), put(owners[order], np.int64), put(entry_counts[order]), put(sums[order]), spans)
