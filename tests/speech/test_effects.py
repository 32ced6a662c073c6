import numpy as np
import pytest
import torch
import torchaudio.functional as peer
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import fftconvolve, welch

from tests.support import cosine
from voxstage.corpus.synthetic import RATE, utterance
from voxstage.errors import BadAudio
from voxstage.speech import effects
from voxstage.speech.degradation import degrade

SPEECH = utterance(0, 0)
NOISE = np.random.default_rng(0).normal(0, 0.1, 9000).astype(np.float32)


@pytest.fixture(scope="module")
def real(shared):
    import soundfile

    return soundfile.read(min(shared.glob("librispeech/*/*")), dtype="float32", frames=4 * RATE)[0]


def test_noise_and_speed_equal_torchaudios(real):
    wanted = peer.add_noise(torch.tensor(real), torch.tensor(np.resize(NOISE, len(real))), torch.tensor(7.0))
    np.testing.assert_allclose(effects.add_noise(real, NOISE, 7), wanted, atol=1e-5)
    slow, wanted = effects.change_speed(real, 0.9), peer.speed(torch.tensor(real), RATE, 0.9)[0].numpy()
    assert len(slow) == pytest.approx(len(real) / 0.9, abs=1)
    assert cosine(slow[: 4 * RATE], wanted[: 4 * RATE]) > 0.99


def test_reverberation_is_a_convolution_that_keeps_the_timing_and_the_power(real):
    np.testing.assert_allclose(effects.reverberate(SPEECH, np.float32([0, 0, 0.3, 0])), SPEECH, atol=1e-5)
    response = effects.room_response(RATE, 0.5, 6, np.random.default_rng(0))
    assert 10 * np.log10(response[0] ** 2 / np.sum(response[1:] ** 2)) == pytest.approx(6, abs=0.01)
    early, late = (np.mean(response[first : first + 800] ** 2) for first in (800, 4800))
    assert 10 * np.log10(early / late) == pytest.approx(30, abs=2)  # half of RT60 lies between them
    wet = effects.reverberate(real, response)
    assert cosine(wet, fftconvolve(real, response)[: len(real)]) > 0.99999
    assert wet.std() == pytest.approx(real.std(), rel=1e-3)


def test_bands_colours_and_clipping():
    hertz, power = welch(effects.telephone(NOISE, RATE), RATE)
    assert power[hertz > 4500].max() < 1e-3 * power[hertz == 1000]
    assert power[hertz == 125] < 0.1 * power[hertz == 1000]
    hertz, power = welch(effects.coloured_noise(20 * RATE, RATE, -3, np.random.default_rng(0)), RATE)
    assert 10 * np.log10(power[hertz == 1000] / power[hertz == 4000]) == pytest.approx(6, abs=0.5)
    assert np.mean(np.abs(effects.clip(SPEECH, 0.1)) == 1) == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_codec_changes_the_sound_and_not_its_timing(real, seed):
    assert 0.8 < cosine(effects.through_codec(real, RATE, np.random.default_rng(seed)), real) < 0.9999


@given(st.integers(1, 6000), st.sampled_from([8000, 16000, 22050]), st.integers(1, 99), st.sampled_from([0, 1]))
def test_any_audio_keeps_its_length_and_gives_the_same_copy_twice(length, rate, number, gain):
    samples, chain = gain * SPEECH[2000 : 2000 + length], f"session={number},noise=10,telephone=1,clip=0.1,band=3000"
    copy = degrade(samples, rate, chain)
    assert (copy.shape, copy.dtype) == (samples.shape, np.float32)
    assert np.isfinite(copy).all()
    np.testing.assert_array_equal(degrade(samples.copy(), rate, chain), copy)


@pytest.mark.parametrize("chain", ["echo=1", "speed", "speed=0", "speed=nan"])
def test_a_mistyped_effect(chain):
    with pytest.raises(BadAudio, match="utt2aug has"):
        degrade(SPEECH, RATE, chain)
