"""Exact t-SNE (van der Maaten and Hinton, 2008), for the thousand points at most that the report's map shows.

Importing and running scikit-learn's takes as long as all the rest of a small rerun's scoring and report.
"""

import numpy as np

from voxstage.arrays import Array

ITERATIONS = 300
EARLY_ITERATIONS = 100
EARLY_EXAGGERATION = 12
LEARNING_RATE = 50


def _squared_distances(points: Array) -> Array:
    squares = np.vecdot(points, points)
    distances = points @ (-2 * points.T)
    distances += squares
    distances += squares[:, None]
    return np.maximum(distances, 0, out=distances)


def _affinities(vectors: Array, perplexity: float) -> Array:
    """(n, n) joint probabilities. Each point's Gaussian is as wide as gives it this perplexity, found by bisection."""
    distances = _squared_distances(vectors)
    np.fill_diagonal(distances, np.inf)
    neighbours = np.argsort(distances, axis=1)[:, : min(len(vectors) - 1, int(3 * perplexity))]
    near = np.take_along_axis(distances, neighbours, axis=1).astype(np.float64)
    near -= near[:, :1]
    log_precision = np.zeros((len(vectors), 1))
    for step in 8 * 0.5 ** np.arange(20):
        weights = np.exp(-near * np.exp(log_precision))
        weights /= weights.sum(1, keepdims=True)
        entropy = -np.vecdot(weights, np.log(weights + 1e-300))
        log_precision += step * np.sign(entropy - np.log(perplexity))[:, None]
    conditional = np.zeros(distances.shape, np.float32)
    np.put_along_axis(conditional, neighbours, weights, axis=1)
    return (conditional + conditional.T) / (2 * len(vectors))


def tsne(vectors: Array, perplexity: float) -> Array:
    """(n, dim) to (n, 2), the same each time."""
    affinities = _affinities(vectors.astype(np.float32), perplexity)
    exaggerated = affinities * EARLY_EXAGGERATION
    points = np.random.default_rng(0).normal(0, 1e-4, (len(vectors), 2)).astype(np.float32)
    velocity = np.zeros_like(points)
    gains = np.ones_like(points)
    for iteration in range(ITERATIONS):
        is_early = iteration < EARLY_ITERATIONS
        student = _squared_distances(points)  # becomes Student's t kernel
        student += 1
        np.reciprocal(student, out=student)
        np.fill_diagonal(student, 0)
        forces = student * (-1 / student.sum())
        forces += exaggerated if is_early else affinities
        forces *= student
        gradient = 4 * (forces.sum(1, keepdims=True) * points - forces @ points)
        gains = np.maximum(np.where(gradient * velocity < 0, gains + 0.2, gains * 0.8), 0.01)
        velocity = (0.5 if is_early else 0.8) * velocity - LEARNING_RATE * gains * gradient
        points += velocity
    return points
