"""Stretches of time."""

import math
from collections.abc import Iterable, Iterator, Sequence

from voxstage.corpus.rttm import Span


def merge(spans: Iterable[Span], gap: float = 0.0) -> list[Span]:
    """Sorted, with those that are at most `gap` apart joined."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start - merged[-1][1] <= gap:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif end > start:
            merged.append((start, end))
    return merged


def intersection(ours: Sequence[Span], theirs: Sequence[Span]) -> Iterator[tuple[int, Span]]:
    """Each common stretch, with the index of the first one's span that it lies in. Both are sorted and disjoint."""
    first = 0
    for index, (start, end) in enumerate(ours):
        while first < len(theirs) and theirs[first][1] <= start:
            first += 1
        for other in range(first, len(theirs)):
            if theirs[other][0] >= end:
                break
            yield index, (max(start, theirs[other][0]), min(end, theirs[other][1]))


def without(spans: Iterable[Span], removed: Iterable[Span]) -> list[Span]:
    edges = [-math.inf, *(time for span in merge(removed) for time in span), math.inf]
    gaps = list(zip(edges[::2], edges[1::2], strict=True))
    return [span for _, span in intersection(merge(spans), gaps)]


def duration(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)


def overlaps(spans: Iterable[Span]) -> list[Span]:
    """Where two or more of them coincide."""
    found = []
    reached = -math.inf
    for start, end in sorted(spans):
        found.append((start, min(end, reached)))
        reached = max(reached, end)
    return merge(span for span in found if span[1] > span[0])
