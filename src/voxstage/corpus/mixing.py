"""The samples of a `Mix`. Reverberation and noise are as by Kaldi's `wav-reverberate`."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from voxstage.arrays import Array, convolve
from voxstage.corpus.audio import Audio, AudioReader
from voxstage.corpus.mixes import Mix, Noise
from voxstage.errors import BadAudio
from voxstage.long_arrays import Series, blocks, collect, spans

EARLY_SECONDS = (0.001, 0.05)  # before and after the direct sound: what an SNR counts as the signal
MAX_RIR_SECONDS = 60
FULL_SCALE = 32768


class _Placed(NamedTuple):
    samples: Series
    first: int


def _power(samples: Series) -> float:
    return sum(float(np.square(block).sum(dtype=np.float64)) for block in blocks(samples)) / max(len(samples), 1)


def _convolved(samples: Series, response: Array) -> Series:
    """With the whole tail."""

    def of_block(span: slice) -> Array:
        first = max(span.start - len(response) + 1, 0)
        stop = span.stop - first if span.stop < len(samples) else None
        return convolve(samples[first : span.stop], response)[span.start - first : stop]

    return collect(map(of_block, spans(samples)))


class _Mixer:
    """Of the first channel of a noise or a response, at the recording's rate."""

    def __init__(self, mix: Mix, reader: AudioReader, rate: int) -> None:
        self.mix = mix
        self.reader = reader
        self.rate = rate

    def channel(self, dry: Series) -> Iterator[Array]:
        """In blocks, at the power of the dry samples."""
        wet = dry
        kept = range(len(dry))
        power = signal_power = _power(dry)
        if self.mix.rir:
            response = self._response()
            peak = int(response.argmax())
            wet = _convolved(dry, response)
            kept = range(peak, peak + len(dry)) if self.mix.shift_output else range(len(wet))
            if self.mix.noises:
                before, after = (round(seconds * self.rate) for seconds in EARLY_SECONDS)
                signal_power = _power(_convolved(dry, response[max(peak - before, 0) : peak + after]))
        if self.mix.noises:
            wet = collect(self._with_noises(wet, dry, signal_power))
        gain = np.sqrt(power / max(_power(wet), 1e-30), dtype=np.float32)
        for span in spans(wet):
            yield wet[max(span.start, kept.start) : min(span.stop, kept.stop)] * gain

    def _response(self) -> Array:
        audio = Audio.from_entry(self.mix.rir)
        if self.reader.seconds(audio) > MAX_RIR_SECONDS:
            raise BadAudio(f"{self.mix.rir} is longer than the limit of {MAX_RIR_SECONDS} s for an impulse response")
        response = self.reader.read(audio, self.rate)[0][:]
        if not response.any():
            raise BadAudio(f"the impulse response {self.mix.rir} is silent")
        return response

    def _with_noises(self, wet: Series, dry: Series, signal_power: float) -> Iterator[Array]:
        """A noise is in memory only while it sounds."""
        waiting = deque(sorted(self.mix.noises, key=lambda noise: noise.start or 0))
        sounding: list[_Placed] = []
        for span in spans(wet):
            while waiting and (waiting[0].start or 0) * self.rate < span.stop:
                sounding.append(self._placed(waiting.popleft(), dry, signal_power))
            block = wet[span].copy()
            for samples, first in sounding:
                part = samples[max(span.start - first, 0) : span.stop - first]
                block[max(first - span.start, 0) :][: len(part)] += part
            sounding = [placed for placed in sounding if placed.first + len(placed.samples) > span.stop]
            yield block

    def _placed(self, noise: Noise, dry: Series, signal_power: float) -> _Placed:
        audio = Audio.from_entry(noise.entry)
        if noise.start is None and self.reader.seconds(audio) > len(dry) / self.rate:
            audio = audio._replace(end=len(dry) / self.rate)
        samples = self.reader.read(audio, self.rate)[0]
        if not len(samples):
            raise BadAudio(f"the noise {noise.entry} is empty")
        if noise.start is None:
            once = samples[:]
            samples = collect(once[np.arange(span.start, span.stop) % len(once)] for span in spans(dry))
        gain = np.sqrt(10 ** (-noise.snr / 10) * signal_power / max(_power(samples), 1e-30))
        scaled = collect((block * gain).astype(np.float32) for block in blocks(samples))
        return _Placed(scaled, int((noise.start or 0) * self.rate))


def render(mix: Mix, output: Path) -> None:
    """As a 16-bit WAV file with the recording's rate. Each of its channels is treated alone."""
    audio = Audio.from_entry(mix.audio)
    with AudioReader() as reader:
        rate = reader.open(audio).file.samplerate
        parts = (audio._replace(channel=str(number)) for number in range(reader.channels(audio)))
        channels = [reader.read(part, rate / mix.speed)[0] for part in parts]
        if len(channels[0]) and (mix.rir or mix.noises):
            channels = [collect(_Mixer(mix, reader, rate).channel(dry)) for dry in channels]
    with soundfile.SoundFile(output, "w", rate, len(channels), "PCM_16", format="WAV") as sound:
        for span in spans(channels[0]):
            levels = np.rint(np.column_stack([channel[span] for channel in channels]) * FULL_SCALE)
            sound.write(levels.clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16))
