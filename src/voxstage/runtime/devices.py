"""`--device`: which processor a job computes on."""

import ctypes
import re
from functools import cache
from typing import Annotated

from voxstage.errors import VoxstageError

Device = Annotated[str, "auto, cpu, cuda or cuda:N"]


def check_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise VoxstageError(f"--device takes auto, cpu, cuda or cuda:N, but got {device!r}")


@cache
def _visible_gpus() -> int:
    """As NVIDIA's driver counts them, which honours CUDA_VISIBLE_DEVICES. Importing torch to ask takes seconds."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def local_gpus(device: str) -> int:
    """How many GPUs this machine offers to `device`."""
    if device == "cpu":
        return 0
    if device == "auto":
        return _visible_gpus()
    return 1 if ":" in device else max(1, _visible_gpus())


def resolve_device(device: str, job: int = 1) -> str:
    """Gives "cpu" or "cuda:N". Unless one GPU is named, the jobs take the visible ones in turn."""
    if not local_gpus(device):
        return "cpu"
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device == "auto" and not count:
        return "cpu"
    index = int(device.partition(":")[2] or (job - 1) % max(count, 1))
    if index >= count:
        raise VoxstageError(f"--device {device}: torch sees {count} CUDA devices here; use --device cpu or auto")
    # TF32 keeps 10 bits of each factor, which would make vectors depend on the device.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    return f"cuda:{index}"
