"""While computing on a GPU: full float32, and what to do when its memory runs out."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from voxstage.errors import VoxstageError

T = TypeVar("T")
R = TypeVar("R")
OUT_OF_MEMORY = re.compile(r"CUDA.{0,20}out of memory|CU\w+_ALLOC_FAILED|bfc_arena.*Failed to allocate", re.IGNORECASE)
FEWER_JOBS = "Run fewer jobs on each GPU with --nj, stop what else uses it, or use --device cpu"


class OutOfGpuMemory(VoxstageError):
    """Its message says what to change."""


@contextmanager
def exact_float32() -> Iterator[None]:
    """Without TF32, whose 10 bits would make vectors depend on the device. The caller's setting comes back.

    Importing SpeechBrain turns TF32 on, so that belongs in here too.
    """
    import torch

    # torch has an old and a new way to set it, and refuses to read the old one where the two disagree.
    matmul = cudnn = None
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn = torch.backends.cudnn.allow_tf32
    precisions = [(kernels, kernels.fp32_precision) for kernels in _kernels()]
    turn_off_tf32()
    try:
        yield
    finally:
        if matmul is not None:
            torch.set_float32_matmul_precision(matmul)
        if cudnn is not None:
            torch.backends.cudnn.allow_tf32 = cudnn
        for kernels, precision in precisions:
            kernels.fp32_precision = precision


def _kernels() -> list[Any]:
    import torch

    backends: Any = torch.backends
    return [backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn]


def turn_off_tf32() -> None:
    import torch

    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    for kernels in _kernels():
        kernels.fp32_precision = "ieee"


@contextmanager
def explaining_memory(advice: str = FEWER_JOBS) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, VoxstageError) as error:
        if isinstance(error, OutOfGpuMemory) or not OUT_OF_MEMORY.search(str(error)):
            raise
        raise OutOfGpuMemory(f"the GPU is out of memory. {advice}") from None


class Shrinking(Generic[T, R]):
    """Calls a function on a batch, in parts of a size that the GPU has room for."""

    def __init__(self, function: Callable[[list[T]], Sequence[R]]) -> None:
        self._function = function
        self._most: int | None = None

    def __call__(self, batch: list[T]) -> list[R]:
        results: list[R] = []
        while part := batch[len(results) :][: self._most]:
            try:
                with exact_float32(), explaining_memory():
                    results += self._function(part)
            except OutOfGpuMemory:
                if len(part) == 1:
                    raise
                self._most = len(part) // 2
        return results
