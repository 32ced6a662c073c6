"""Other diarizers, each run as `python -m benchmarks.diarizers NAME ...` with its packages on PYTHONPATH."""

import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile

# pyannote's speaker-diarization-3.1 has a threshold of 0.70 and clusters of at least 12. Those were tuned for another
# extractor and for whole meetings, so each pair of these is tried.
THRESHOLDS, CLUSTER_SIZES = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2), (3, 12)
PAUSES = (0.0, 1.0)  # its own default, and ours


def rttm_line(path, start, end, speaker):
    return f"SPEAKER {Path(path).stem} 1 {start:.3f} {end - start:.3f} <NA> <NA> {speaker} <NA> <NA>\n"


def senko(out, *audio):
    import senko

    diarizer = senko.Diarizer(device="cpu", warmup=False, quiet=True)
    with open(out, "w") as stream:
        for path in audio:
            for turn in (diarizer.diarize(path) or {}).get("merged_segments", []):
                stream.write(rttm_line(path, turn["start"], turn["end"], turn["speaker"]))


def _pyannote_segmentation(graph):
    """pyannote's network, whose forward pass is the ONNX export of its weights."""
    import onnxruntime
    import torch
    from pyannote.audio.core.task import Problem, Resolution, Specifications
    from pyannote.audio.models.segmentation import PyanNet

    session = onnxruntime.InferenceSession(graph)
    model = PyanNet()
    model.specifications = Specifications(
        Problem.MONO_LABEL_CLASSIFICATION,
        Resolution.FRAME,
        duration=10.0,
        classes=["1", "2", "3"],
        powerset_max_classes=2,
        permutation_invariant=True,
    )
    model.build()
    model.forward = lambda waveforms: torch.from_numpy(session.run(None, {"input_values": waveforms.numpy()})[0])
    return model


class _PyannoteEmbedding:
    """An extractor through its makers' code. It gets the frames of the mask, as pyannote gives them to SpeechBrain."""

    sample_rate, dimension, metric, min_num_samples = 16000, 192, "cosine", 3200

    def __init__(self, extractor, scratch):
        import onnxruntime

        from tests.peers import models

        if extractor.endswith(".onnx"):
            session = onnxruntime.InferenceSession(extractor)
            self.embed = lambda samples: session.run(
                None, {"feature": models.makers_fbank(samples, "3d-speaker").numpy()}
            )[0][0]
        else:
            self.embed = models.speechbrain_encoder(models.loadable(Path(extractor), scratch))

    def __call__(self, waveforms, masks):
        import torch

        kept = torch.nn.functional.interpolate(masks[:, None], waveforms.shape[-1]) > 0.5
        clips = [waveform[mask].numpy() for waveform, mask in zip(waveforms, kept, strict=True)]
        missing = np.full(self.dimension, np.nan)
        return np.stack([self.embed(clip) if len(clip) >= self.min_num_samples else missing for clip in clips])


def pyannote(folder, graph, extractor, *audio):
    """Its pipeline with agglomerative clustering, as in speaker-diarization-3.1. One RTTM file for each setting."""
    os.environ["PYANNOTE_METRICS_ENABLED"] = "false"  # or it reports its use to its makers
    import itertools

    import torch
    from pyannote.audio.pipelines import speaker_diarization

    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    embedding = _PyannoteEmbedding(extractor, folder)
    parts = {"PretrainedSpeakerEmbedding": lambda *_, **__: embedding, "get_plda": lambda *_, **__: None}
    with mock.patch.multiple(speaker_diarization, **parts):
        pipeline = speaker_diarization.SpeakerDiarization(
            segmentation=_pyannote_segmentation(graph),
            clustering="AgglomerativeClustering",
            embedding_exclude_overlap=True,
            segmentation_batch_size=8,
        )
    pipeline.training = True  # it then keeps the segmentation and the vectors with each file
    files = [
        {"uri": path, "waveform": torch.tensor(soundfile.read(path, dtype="float32")[0])[None], "sample_rate": 16000}
        for path in audio
    ]
    for threshold, size, pause in itertools.product(THRESHOLDS, CLUSTER_SIZES, PAUSES):
        clustering = {"method": "centroid", "threshold": threshold, "min_cluster_size": size}
        pipeline.instantiate({"segmentation": {"min_duration_off": pause}, "clustering": clustering})
        with (folder / f"threshold={threshold},size={size},pause={pause}.rttm").open("w") as stream:
            for file in files:
                for turn, speaker in pipeline.apply(file).speaker_diarization:
                    stream.write(rttm_line(file["uri"], turn.start, turn.end, speaker))


if __name__ == "__main__":
    {"senko": senko, "pyannote": pyannote}[sys.argv[1]](*sys.argv[2:])
