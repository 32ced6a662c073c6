"""The array type, convolution, and batching of streams."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")


def convolve(first: Array, second: Array) -> Array:
    """In full, by the FFT. scipy.signal would take a job most of a second to import."""
    from scipy import fft

    size = fft.next_fast_len(len(first) + len(second), real=True)
    product: Array = fft.irfft(fft.rfft(first, size) * fft.rfft(second, size), size)
    return product[: len(first) + len(second) - 1]


def batches(items: Iterable[T], budget: float, cost: Callable[[T], float] = lambda _: 1) -> Iterator[list[T]]:
    """Consecutive items whose costs add up to `budget` at most. An item above the budget comes alone."""
    batch: list[T] = []
    spent = 0.0
    for item in items:
        price = cost(item)
        if batch and spent + price > budget:
            yield batch
            batch = []
            spent = 0.0
        batch.append(item)
        spent += price
    if batch:
        yield batch


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made in a thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while ready := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield ready.pop()
