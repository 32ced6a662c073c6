"""Changes to a waveform. Each takes and gives float32 samples; all but `change_speed` keep their number and timing."""

import io

import numpy as np
import soundfile
import soxr

from voxstage.arrays import Array, convolve

TELEPHONE_RATE = 8000
TELEPHONE_BAND = (300, 3400)
MU = 255
EQUALISER_BANDS = 8
CODEC_RATE = 16000
CODECS = (("MP3", "MPEG_LAYER_III"), ("OGG", "VORBIS"), ("OGG", "OPUS"))


def _fitted(samples: Array, length: int) -> Array:
    return np.pad(samples[:length], (0, max(0, length - len(samples)))).astype(np.float32)


def _power(samples: Array) -> float:
    return float(np.mean(np.square(samples), dtype=np.float64))


def _as_loud_as(samples: Array, original: Array) -> Array:
    return (samples * np.sqrt(_power(original) / max(_power(samples), 1e-20))).astype(np.float32)


def _filtered(samples: Array, rate: int, hertz: Array, decibels: Array) -> Array:
    """Through the zero-phase filter with these gains."""
    from scipy import fft

    size = fft.next_fast_len(len(samples) + rate // 10, real=True)
    gains = 10 ** (np.interp(fft.rfftfreq(size, 1 / rate), hertz, decibels) / 20)
    return _fitted(fft.irfft(fft.rfft(samples, size) * gains.astype(np.float32), size), len(samples))


def change_speed(samples: Array, factor: float) -> Array:
    """The pitch and the formants move too, so it sounds like another person."""
    return samples if factor == 1 else np.asarray(soxr.resample(samples, factor, 1))


def add_noise(samples: Array, noise: Array, snr: float) -> Array:
    """The noise is repeated to the length of the speech."""
    return samples + _as_loud_as(np.resize(noise, len(samples)), samples) * np.float32(10 ** (-snr / 20))


def coloured_noise(length: int, rate: int, slope: float, rng: np.random.Generator) -> Array:
    """`slope` is in dB an octave, above 50 Hz: 0 is white, -3 pink and -6 brown."""
    hertz = np.geomspace(50, rate / 2, 32)
    return _filtered(rng.standard_normal(length, np.float32), rate, hertz, slope * np.log2(hertz / 50))


def equalise(samples: Array, rate: int, deviation: float, rng: np.random.Generator) -> Array:
    """Through a random smooth response, as of another microphone. Its gains have this deviation in dB."""
    hertz = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), EQUALISER_BANDS))  # even on the mel scale
    return _as_loud_as(_filtered(samples, rate, hertz, rng.normal(0, deviation, len(hertz))), samples)


def room_response(rate: int, rt60: float, direct_to_reverberant: float, rng: np.random.Generator) -> Array:
    """Polack's model of a room: the direct sound, and then noise that falls by 60 dB in `rt60` seconds."""
    time = np.arange(round(rt60 * rate)) / rate
    response = coloured_noise(len(time), rate, rng.uniform(-2, 0), rng) * 10 ** (-3 * time / rt60)
    response[time < rng.uniform(0.002, 0.01)] = 0  # until the first reflection
    response *= 10 ** (-direct_to_reverberant / 20) / np.linalg.norm(response)
    response[0] = 1
    return response.astype(np.float32)


def reverberate(samples: Array, response: Array) -> Array:
    """Aligned to the direct sound and at the same power, so that the clean audio's VAD decisions still hold."""
    if not response.any():
        return samples
    delay = int(np.abs(response).argmax())
    return _as_loud_as(convolve(samples, response)[delay : delay + len(samples)], samples)


def limit_band(samples: Array, rate: int, bandwidth: float) -> Array:
    """As if it had been stored at twice this rate."""
    if 2 * bandwidth >= rate:
        return samples
    return _fitted(soxr.resample(soxr.resample(samples, rate, 2 * bandwidth), 2 * bandwidth, rate), len(samples))


def telephone(samples: Array, rate: int) -> Array:
    """From 300 to 3400 Hz at 8 kHz, through 8-bit mu-law, and back."""
    low, high = TELEPHONE_BAND
    band = _filtered(samples, rate, np.array([low / 3, low, high, high + 400]), np.array([-35, 0, 0, -35]))
    narrow = soxr.resample(band, rate, TELEPHONE_RATE).clip(-1, 1)
    levels = np.round(np.log1p(MU * np.abs(narrow)) / np.log1p(MU) * 127) / 127
    decoded = np.sign(narrow) * np.expm1(levels * np.log1p(MU)) / MU
    return _fitted(soxr.resample(decoded, TELEPHONE_RATE, rate), len(samples))


def clip(samples: Array, share: float) -> Array:
    """Made so loud that this share of the samples is cut off at full scale."""
    level = max(float(np.quantile(np.abs(samples), 1 - share)), 1e-6)
    return (samples / level).clip(-1, 1).astype(np.float32)


def through_codec(samples: Array, rate: int, rng: np.random.Generator) -> Array:
    """MP3, Vorbis or Opus, at a low bit rate."""
    container, codec = CODECS[rng.integers(len(CODECS))]
    sound = soxr.resample(samples, rate, CODEC_RATE).clip(-1, 1)
    coded = io.BytesIO()
    settings = {"format": container, "subtype": codec, "compression_level": rng.uniform(0.85, 0.97)}
    with soundfile.SoundFile(coded, "w", CODEC_RATE, 1, **settings) as stream:
        for first in range(0, len(sound), CODEC_RATE):  # libsndfile's Vorbis encoder puts a whole write on the stack
            stream.write(sound[first : first + CODEC_RATE])
    coded.seek(0)
    decoded = soundfile.read(coded, dtype="float32")[0]
    return _fitted(soxr.resample(decoded, CODEC_RATE, rate), len(samples))


def another_session(samples: Array, rate: int, rng: np.random.Generator) -> Array:
    """As if it had been recorded elsewhere: another room, background, microphone and codec, each by chance.

    The ranges were tuned on read speech across LibriSpeech chapters (docs/benchmarks.md).
    """
    if rng.random() < 0.5:
        samples = reverberate(samples, room_response(rate, rng.uniform(0.1, 0.5), rng.uniform(6, 20), rng))
    if rng.random() < 0.7:
        noise = coloured_noise(len(samples), rate, rng.uniform(-6, 0), rng)
        samples = add_noise(samples, noise, rng.uniform(18, 40))
    samples = equalise(samples, rate, 6, rng)
    if rng.random() < 0.15:
        samples = through_codec(samples, rate, rng)
    return samples
