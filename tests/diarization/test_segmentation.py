import shutil

import numpy as np
import pytest

from tests.peers.models import read
from tests.support import run
from voxstage.diarization.segmentation import GRAPH, RATE, SegmentationModel, find_segmentation_model, start_of
from voxstage.diarization.simulation import phrases_of
from voxstage.errors import VoxstageError
from voxstage.speech.detector import probabilities


def segment(path, samples):
    def cut(start, end, rate):
        return samples[round(start * rate) : round(end * rate)]

    return SegmentationModel(path, "cpu").segment(cut, len(samples) / RATE, lambda seconds: None)


def test_speech_probabilities_equal_sileros_own(shared):
    import torch
    from silero_vad import load_silero_vad

    samples = read(shared / "meetings/dev00.flac")
    wanted = load_silero_vad(onnx=True).audio_forward(torch.tensor(samples)[None], 16000)[0]
    np.testing.assert_allclose(probabilities(np.split(samples, [512 * 300])), wanted, atol=1e-4)


def test_overlap_is_heard_where_it_is_and_at_any_level(shared, segmentation):
    first, second = (
        np.concatenate([phrase for path in sorted(speaker.iterdir())[:3] for phrase in phrases_of(read(path))])
        for speaker in sorted(shared.glob("librispeech/*"))[:2]
    )
    samples = np.random.default_rng(0).normal(0, 1e-4, 32 * RATE).astype(np.float32)
    samples[18 * RATE : 26 * RATE] += first[: 8 * RATE]
    samples[23 * RATE : 29 * RATE] += second[: 6 * RATE]
    anybody, two = segment(segmentation, samples).averaged()
    for chances, span in ((anybody, (18, 29)), (two, (23, 26))):
        assert start_of(np.flatnonzero(chances > 0.5)[[0, -1]]) == pytest.approx(span, abs=0.5)
    np.testing.assert_allclose(segment(segmentation, samples / 3).averaged(), [anybody, two], atol=0.02)
    assert not segment(segmentation, 0 * samples).activity.any()


def test_a_folder_or_a_file_and_what_is_neither(segmentation, campplus, tmp_path):
    for name in (f"hub/{GRAPH}", "hub/onnx/model_quantized.onnx", "plain/seg.onnx"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(segmentation, tmp_path / name)
    assert find_segmentation_model(str(tmp_path / "hub")) == tmp_path / "hub" / GRAPH
    for name in ("plain", "plain/seg.onnx"):
        assert find_segmentation_model(str(tmp_path / name)) == tmp_path / "plain/seg.onnx"
    for name, message in ((tmp_path, "one ONNX file"), (tmp_path / "typo", "there is no model")):
        with pytest.raises(VoxstageError, match=f"--segmentation.*{message}"):
            find_segmentation_model(str(name))
    with pytest.raises(VoxstageError, match="not a segmentation model"):
        segment(campplus, np.ones(RATE, np.float32))


def test_without_the_hub_the_error_gives_a_way_on(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    words = "diarize", shared / "meetings/dev00.flac", "--extractor", "mfcc-stats", "--out", tmp_path / "rttm"
    assert "--speech silero" in run("voxstage", *words, status=1).text
    run("voxstage", *words, "--speech", "silero")
