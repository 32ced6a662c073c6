"""A recording that lies in temporary files gives what it gives in memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxstage
from tests.peers.places import ROOT
from tests.support import cosine, write_audio
from voxstage.corpus.synthetic import utterance
from voxstage.features.audio_hash import audio_hash
from voxstage.features.frontend import FrontEnd, kaldi_front_end
from voxstage.features.spectra import Fbank, Mfcc
from voxstage.features.speechbrain import SpeechBrainFbank
from voxstage.features.vad import EnergyVad
from voxstage.features.waveform import Waveform
from voxstage.jobs.journal import Journal, read_entries
from voxstage.kaldi.archives import Loader, encode, encode_in_parts
from voxstage.long_arrays import LongArray, collect, equal_parts
from voxstage.speech.channels import choose_channel, most_spoken
from voxstage.speech.conditions import measure_conditions
from voxstage.speech.detection import Detection, analyse

SAMPLES = np.concatenate([utterance(0, 0), np.zeros(40000, np.float32), utterance(0, 1)])


def make_all_long(monkeypatch):
    for name in ("long_arrays.MEMORY_BYTES", "long_arrays.BLOCK_BYTES", "kaldi.archives.MEMORY_BYTES"):
        monkeypatch.setattr(f"voxstage.{name}", 3001)
    for name in ("features.temporal.BLOCK", "features.audio_hash.BLOCK", "features.waveform.SPREAD_FRAMES"):
        monkeypatch.setattr(f"voxstage.{name}", 37)
    monkeypatch.setattr("voxstage.speech.detection.BLOCK", 501)
    monkeypatch.setattr("voxstage.extractors.ivector.subspace.BATCH_FRAMES", 101)


@pytest.mark.parametrize(
    "front_end",
    [
        kaldi_front_end(FrontEnd(Mfcc(snip_edges=False), EnergyVad(vad_frames_context=2)), "delta"),
        kaldi_front_end(FrontEnd(Mfcc(num_ceps=7, subtract_mean=True)), "sdc"),
        FrontEnd(Fbank(8000.0), level_mean=True),
        FrontEnd(SpeechBrainFbank(), utterance_mean=True),
        FrontEnd(Waveform(), voiced_only=True),
    ],
)
@pytest.mark.parametrize("detection", [Detection.GATE, Detection.TRIM])
def test_features_are_the_same(front_end, detection, monkeypatch):
    features, voiced = analyse(front_end, SAMPLES, detection)
    wanted = front_end.finish(features, voiced), audio_hash(features)
    make_all_long(monkeypatch)
    long_features, long_voiced = analyse(front_end, collect([SAMPLES]), detection)
    assert isinstance(long_features, LongArray)
    np.testing.assert_array_equal(long_voiced, voiced)
    np.testing.assert_allclose(np.asarray(front_end.finish(long_features, long_voiced)), wanted[0], atol=1e-4)
    assert audio_hash(long_features) == wanted[1]


@pytest.mark.parametrize("name", ["mfcc-stats", ROOT / "tests/released/ivector", ROOT / "tests/released/ecapa"])
def test_vectors_and_conditions_are_the_same(name, tmp_path, monkeypatch):
    path = write_audio(tmp_path / "a.wav", SAMPLES)
    model = voxstage.load(name)
    wanted = model.embed_files([path]), measure_conditions(model.read(path), 16000)
    make_all_long(monkeypatch)
    assert isinstance(model.read(path), LongArray)
    assert cosine(model.embed_files([path]), wanted[0]) > 0.999999
    assert measure_conditions(model.read(path), 16000) == wanted[1]


def test_through_an_archive(tmp_path, monkeypatch):
    make_all_long(monkeypatch)
    monkeypatch.setattr("voxstage.jobs.journal.PART_BYTES", 1000)
    matrix = SAMPLES[:4000].reshape(-1, 8)
    for values in (matrix, SAMPLES[:4000] > 0):
        assert b"".join(encode_in_parts(collect([values]))) == encode(values)  # which is kaldiio's
    with Journal(tmp_path, "run") as journal:
        journal.add("key", encode_in_parts(collect([matrix])))
    journal.path.with_suffix(".checked").unlink()
    with Loader() as loader:
        found = loader.load_series("key", read_entries(journal.path)["key"].location)
    assert isinstance(found, LongArray)
    np.testing.assert_array_equal(found[7:300:2], matrix[7:300:2])


def test_the_channel_of_a_long_recording_is_chosen_where_it_has_speech(monkeypatch):
    monkeypatch.setattr("voxstage.speech.channels.MAX_PIECES", 1)
    hiss = np.random.default_rng(0).normal(0, 0.01, 32000).astype(np.float32)
    pieces = [(hiss, hiss)] * 3 + [(hiss, SAMPLES[:32000])] + [(hiss, hiss)] * 8
    channels = most_spoken(pieces)
    assert len(channels[0].speech) <= 4 * 32000 // 512
    assert choose_channel(channels) == 1


@given(st.integers(0, 50), st.integers(1, 9))
def test_equal_parts_are_numpys(count, parts):
    rows = np.arange(count)
    assert [rows[part].tolist() for part in equal_parts(count, parts)] == [
        a.tolist() for a in np.array_split(rows, parts)
    ]
