"""The choice of a device. The GPUs are made up: these tests need none."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import voxstage
from tests.peers.places import ROOT
from voxstage.corpus.synthetic import utterance
from voxstage.runtime import devices
from voxstage.runtime.devices import all_devices, local_gpus, resolve_device
from voxstage.runtime.gpu import OutOfGpuMemory, Shrinking

TOO_OLD = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def gpus(monkeypatch):
    """Takes whether each works."""
    real_ones = torch.ones

    def install(*working):
        def ones(*shape, device):
            if not working[int(device.partition(":")[2])]:
                raise RuntimeError(f"{TOO_OLD}\nand more advice")
            return real_ones(*shape)

        monkeypatch.setattr(devices, "_visible_gpus", lambda: len(working))
        monkeypatch.setattr(torch, "ones", ones)

    for name in (*devices.IN_A_JOB, *devices.GPU_WAS_GIVEN):
        monkeypatch.delenv(name, raising=False)
    caches = devices._fault, devices._remark, devices._working_gpus
    for function in caches:
        function.cache_clear()
    yield install
    for function in caches:
        function.cache_clear()


def test_jobs_take_the_gpus_that_work_in_turn(gpus):
    gpus(True, True, False)
    assert [resolve_device("auto", job) for job in (1, 2, 3, 4)] == ["cuda:0", "cuda:1", "cuda:0", "cuda:0"]
    assert all_devices("cuda") == ["cuda:0", "cuda:1"]
    for device, message in {"cuda:2": TOO_OLD, "cuda:3": "sees 3"}.items():
        with pytest.raises(voxstage.VoxstageError, match=message):
            resolve_device(device)


def test_a_card_that_is_too_old(gpus, capsys):
    gpus(False)
    assert [resolve_device("auto"), resolve_device("auto")] == ["cpu", "cpu"]
    assert capsys.readouterr().err == f"  note: the CPU is used, since the GPU does not work: {TOO_OLD}\n"
    with pytest.raises(voxstage.VoxstageError, match=TOO_OLD):
        resolve_device("cuda")


def test_planning_counts_only_gpus_that_have_computed(gpus, monkeypatch, capsys):
    gpus(True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so the real torch of the other process finds none
    monkeypatch.setattr(
        devices, "PROBE", f"from voxstage.runtime import devices; devices._visible_gpus = lambda: 1; {devices.PROBE}"
    )
    assert local_gpus("auto") == 0
    assert "the GPU does not work" in capsys.readouterr().err


def test_a_job_uses_no_gpu_that_it_was_not_given(gpus, monkeypatch, capsys):
    gpus(True, True)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert (resolve_device("auto"), local_gpus("auto")) == ("cpu", 0)
    assert "the job was given no GPU" in capsys.readouterr().err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert resolve_device("auto") == "cuda:0"


def test_a_batch_shrinks_to_what_fits():
    sizes = []

    def network(batch):
        sizes.append(len(batch))
        assert not torch.backends.cudnn.allow_tf32
        if sum(batch) > 10:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return [-value for value in batch]

    shrinking = Shrinking(network)
    assert shrinking([1, 2, 3, 4, 5, 4, 3, 2]) == [-1, -2, -3, -4, -5, -4, -3, -2]
    assert sizes == [8, 4, 4, 2, 2]
    with pytest.raises(OutOfGpuMemory, match="--nj"):
        shrinking([11])


def test_onnx_does_not_go_to_the_cpu_in_silence(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])  # but it cannot load
    monkeypatch.setattr("voxstage.api.model.resolve_device", lambda device: "cuda:0")
    path = ROOT / "tests/released/ecapa.onnx"
    with pytest.raises(voxstage.VoxstageError, match="could not load its CUDA provider"):
        voxstage.load(path, device="cuda").embed(utterance(0, 0), 16000)
    model = voxstage.load(path)
    assert np.isfinite(model.embed(utterance(0, 0), 16000)).all()
    assert model.extractor.remark.startswith("computed on the CPU")


@pytest.mark.slow
def test_speechbrains_import_leaves_the_callers_tf32_as_it_was():
    script = """
import torch
from voxstage.runtime.gpu import exact_float32

def setting():
    return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32

torch.backends.cudnn.allow_tf32 = False
with exact_float32():
    import speechbrain
    assert setting() == ("high", True)
assert setting() == ("highest", False)
torch.set_float32_matmul_precision("medium")
with exact_float32():
    assert setting() == ("highest", False)
assert setting() == ("medium", False)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
