import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxstage
from tests.peers.conversations import conversation
from tests.support import computed, data_dir, recipe, run, table, write_audio
from voxstage.corpus.rttm import Turn, read_rttm, write_rttm
from voxstage.diarization.clustering import Clustering, cluster
from voxstage.diarization.error_rate import diarization_errors
from voxstage.speech.detector import probabilities

turn_lists = st.lists(
    st.tuples(st.integers(0, 80), st.integers(1, 30), st.sampled_from("abc")).map(
        lambda t: Turn(t[0] / 4, (t[0] + t[1]) / 4, t[2])
    ),
    max_size=8,
)


@given(turn_lists, turn_lists, st.sampled_from([0, 0.25]), st.booleans())
def test_der_equals_pyannotes(reference, found, collar, skip_overlap):
    from pyannote.core import Annotation, Segment, Timeline
    from pyannote.metrics.diarization import DiarizationErrorRate

    sides, uem = [Annotation(), Annotation()], [(1.0, 12.0), (14.0, 25.0)]
    for side, turns in zip(sides, (reference, found), strict=True):
        for track, (start, end, speaker) in enumerate(turns):
            side[Segment(start, end), track] = speaker
    wanted = DiarizationErrorRate(2 * collar, skip_overlap)(
        *sides, uem=Timeline([Segment(*span) for span in uem]), detailed=True
    )
    parts = [wanted[name] for name in ("total", "missed detection", "false alarm", "confusion")]
    assert diarization_errors(reference, found, uem, collar, skip_overlap=skip_overlap) == pytest.approx(parts)


def test_speech_probabilities_equal_sileros_own(shared):
    import soundfile
    import torch
    from silero_vad import load_silero_vad

    samples = soundfile.read(shared / "meetings/dev00.flac", dtype="float32")[0]
    wanted = load_silero_vad(onnx=True).audio_forward(torch.tensor(samples)[None], 16000)[0]
    np.testing.assert_allclose(probabilities(np.split(samples, [512 * 300])), wanted, atol=1e-4)


@pytest.mark.parametrize("method", ["spectral", "agglomerative"])
@pytest.mark.parametrize(("speakers", "points"), [(1, 60), (3, 90), (7, 20000)])
def test_clustering_finds_the_speakers(method, speakers, points):
    rng = np.random.default_rng(0)
    truth, spans = rng.integers(speakers, size=points), np.arange(points)[:, None] * 0.75 + [0, 1.5]
    matrix = (rng.normal(size=(speakers, 64))[truth] + 0.8 * rng.normal(size=(points, 64))).astype(np.float32)
    labels = cluster(matrix, spans, Clustering(method=method))
    assert len(set(labels)) == speakers
    assert sum(np.bincount(truth[labels == label]).max() for label in range(speakers)) > 0.99 * points
    assert len(set(cluster(matrix[:60], spans[:60], Clustering(num_speakers=2, method=method)))) == 2


@pytest.fixture(scope="module")
def recordings(shared, tmp_path_factory):
    folder, people, rng = (
        tmp_path_factory.mktemp("talks"),
        sorted(shared.glob("speechocean/eval/*")),
        np.random.default_rng(0),
    )
    reference = {}
    for name, (speakers, seconds) in {"three": (people[:3], 70), "one": (people[5:6], 30)}.items():
        samples, reference[name] = conversation(speakers, seconds, rng)
        write_audio(folder / f"audio/{name}.wav", samples)
    write_rttm(folder / "reference.rttm", reference)
    write_audio(folder / "second.wav", samples[:16000])
    write_audio(folder / "zeros.wav", np.zeros(160000))
    return folder


def speakers_in(path):
    return {name: len({turn.speaker for turn in turns}) for name, turns in read_rttm(path).items()}


def test_silence_a_second_and_one_speaker(recordings, campplus, tmp_path):
    files = [recordings / name for name in ("zeros.wav", "second.wav", "audio/one.wav")]
    for detector in ("silero", "energy"):
        run(
            "voxstage", "diarize", *files, "--extractor", campplus, "--out", tmp_path / "out.rttm", "--speech", detector
        )
        assert speakers_in(tmp_path / "out.rttm") == {"second": 1, "one": 1}
    run("voxstage", "diarize", files[0], "--extractor", campplus, "--out", tmp_path / "out.rttm")
    assert not (tmp_path / "out.rttm").read_text()


@pytest.mark.slow
def test_the_step_scores_resumes_and_feeds_the_recipe(recordings, campplus, tmp_path):
    words = (
        "steps/diarize.sh",
        "--reference",
        recordings / "reference.rttm",
        campplus,
        recordings / "audio",
        tmp_path / "out",
    )
    assert "collar 0.25 s" in run(*words).stdout
    assert speakers_in(tmp_path / "out/rttm") == {"three": 3, "one": 1}
    assert json.loads((tmp_path / "out/results.json").read_text())["confusion"] < 0.02
    assert (tmp_path / "out/report.html").read_text().count("<svg") == 2
    assert computed(result := run(*words, "--nj", 1), "diarize") == 0
    assert run("steps/score_rttm.sh", *words[1:3], tmp_path / "out/rttm").text == result.stdout
    recipe(tmp_path, tmp_path / "out/data")
    assert json.loads((tmp_path / "exp/t/results.json").read_text())["held_out"] is False
    assert len(table(tmp_path / "exp/t/num_utts.ark")) == 4


@pytest.mark.slow
def test_given_segments_counts_and_plda(shared, recordings, tmp_path):
    run("steps/extract_embeddings.sh", "mfcc-stats", shared / "speechocean/train", tmp_path / "train")
    run("steps/train_backend.sh", tmp_path / "train", tmp_path / "plda")
    segments = [
        f"u{index} three {turn.start} {turn.end}"
        for index, turn in enumerate(read_rttm(recordings / "reference.rttm")["three"])
    ]
    data = data_dir(
        tmp_path / "d", wav_scp=[f"three {recordings}/audio/three.wav"], segments=segments, reco2num_spk=["three 3"]
    )
    options = (
        "--method",
        "agglomerative",
        "--backend",
        tmp_path / "plda",
        "--reference",
        recordings / "reference.rttm",
        "--collar",
        0,
    )
    run("steps/diarize.sh", *options, "mfcc-stats", data, tmp_path / "out")
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert speakers_in(tmp_path / "out/rttm") == {"three": 3}
    assert results["miss"] + results["false_alarm"] < 1e-3
    assert results["confusion"] < 0.1


@pytest.mark.slow
def test_enrolled_names(shared, recordings, campplus, brief_calibration, tmp_path):
    store, known = voxstage.Store(tmp_path / "s", campplus), sorted(shared.glob("speechocean/eval/*"))[1]
    store.enroll("Ann Lee", sorted(known.iterdir())[:4])
    words = (
        "voxstage",
        "diarize",
        recordings / "audio/three.wav",
        "--store",
        tmp_path / "s",
        "--out",
        tmp_path / "out.rttm",
    )
    assert "calibrated" in run(*words, status=1).text
    store.calibrate(shared / "librispeech", far=0.001)
    run(*words)
    named = [turn for turn in read_rttm(tmp_path / "out.rttm")["three"] if turn.speaker == "Ann_Lee"]
    own = [turn for turn in read_rttm(recordings / "reference.rttm")["three"] if turn.speaker == known.name]
    assert diarization_errors(own, named, None, 0.25, skip_overlap=False).rates()["der"] < 0.2
