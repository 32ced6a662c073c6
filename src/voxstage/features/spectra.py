"""Kaldi's filterbank and MFCC. The option names and defaults are Kaldi's, except that dither is off."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxstage.arrays import Array
from voxstage.errors import VoxstageError, require
from voxstage.long_arrays import Series, collect, without_column_means

EPSILON = np.finfo(np.float32).eps
INT16_SCALE = 32768.0
BLOCK = 256  # frames at a time: their spectra stay in the cache
WINDOWS = ("povey", "hamming", "hanning", "rectangular", "sine", "blackman")


def frame_blocks(samples: Series, count: int, first: int, size: int, shift: int, padding: str) -> Iterator[Array]:
    """`count` frames in (n, size) blocks, from sample `first`. Beyond the ends is a "mirror" image, or "zeros"."""
    for done in range(0, count, BLOCK):
        start = first + done * shift
        stop = start + (min(BLOCK, count - done) - 1) * shift + size
        if start >= 0 and stop <= len(samples):
            span = samples[start:stop]
        elif padding == "zeros":
            span = np.pad(samples[max(start, 0) : stop], (max(-start, 0), max(stop - len(samples), 0)))
        else:
            places = np.arange(start, stop) % (2 * len(samples))
            places = np.minimum(places, 2 * len(samples) - 1 - places)
            lowest = places.min()
            span = samples[lowest : places.max() + 1][places - lowest]
        yield sliding_window_view(span, size)[::shift]


def power_spectrum(frames: Array) -> Array:
    """(n, size) to (n, size // 2 + 1)."""
    from scipy.fft import rfft  # several times as fast as numpy's on a batch, but slow to import

    parts = rfft(frames, overwrite_x=True).view(np.float32)
    parts *= parts
    return parts[:, ::2] + parts[:, 1::2]


def log_energy(frames: Array) -> Array:
    return np.log(np.maximum(np.vecdot(frames, frames), EPSILON))


@dataclass(frozen=True)
class Fbank:
    WITHOUT_EFFECT: ClassVar = (
        *("allow_downsample", "allow_upsample", "debug_mel", "max_feature_vectors", "vtln_low", "vtln_high"),
        *("verbose", "print_args"),
    )

    sample_frequency: float = 16000.0
    frame_length: float = 25.0
    frame_shift: float = 10.0
    snip_edges: bool = True
    dither: float = 0.0
    remove_dc_offset: bool = True
    preemphasis_coefficient: float = 0.97
    window_type: str = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    num_mel_bins: int = 23
    low_freq: float = 20.0
    high_freq: float = 0.0
    vtln_warp: float = 1.0
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: float = 0.0
    htk_compat: bool = False
    use_power: bool = True
    use_log_fbank: bool = True
    subtract_mean: bool = False
    sample_scale: float = INT16_SCALE  # not Kaldi's: 1 serves models that were trained on samples in [-1, 1]

    def __post_init__(self) -> None:
        require(1000 <= self.sample_frequency <= 192000, "--sample-frequency must lie between 1000 and 192000")
        require(
            max(self.frame_length, self.frame_shift) <= 1000, "--frame-length and --frame-shift must be 1000 at most"
        )
        require(self.size >= 2 and self.shift >= 1, "--frame-length and --frame-shift (in ms) are too small")
        require(self.window_type in WINDOWS, f"--window-type must be one of {', '.join(WINDOWS)}")
        require(3 <= self.num_mel_bins <= 1024, "--num-mel-bins must lie between 3 and 1024")
        require(0 <= self.preemphasis_coefficient <= 1, "--preemphasis-coefficient must lie between 0 and 1")
        require(self.vtln_warp == 1, "--vtln-warp other than 1 is not supported")
        require(self.sample_scale > 0, "--sample-scale must be above 0")
        require(
            0 <= self.low_freq < self.top_frequency <= self.rate / 2,
            f"--low-freq and --high-freq must lie in order between 0 and {self.rate / 2:g} Hz",
        )
        _mel_matrix(self)

    @property
    def rate(self) -> int:
        return int(self.sample_frequency)

    @property
    def size(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_length)

    @property
    def shift(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_shift)

    @property
    def fft_size(self) -> int:
        return 1 << (self.size - 1).bit_length() if self.round_to_power_of_two else self.size

    @property
    def top_frequency(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.rate / 2 + self.high_freq

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy

    @property
    def has_energy_first(self) -> bool:
        """Whether column 0 is what Kaldi's VAD takes it for."""
        plain = not self.htk_compat and not self.subtract_mean and self.sample_scale == INT16_SCALE
        return plain and (self.use_energy or isinstance(self, Mfcc))

    def frames(self, samples: int) -> int:
        if self.snip_edges:
            return max(0, 1 + (samples - self.size) // self.shift)
        return (samples + self.shift // 2) // self.shift

    def compute(self, samples: Series, seed: int = 0) -> tuple[Series, Array]:
        """(frames, dim) features of samples in [-1, 1], and the (frames,) log energy that the VAD looks at."""
        count = self.frames(len(samples))
        energy = np.empty(count, np.float32)
        if not count:
            return np.empty((0, self.dim), np.float32), energy
        first = 0 if self.snip_edges else self.shift // 2 - self.size // 2
        rng = np.random.default_rng(seed) if self.dither else None

        def parts() -> Iterator[Array]:
            for index, block in enumerate(frame_blocks(samples, count, first, self.size, self.shift, "mirror")):
                frames = block * np.float32(self.sample_scale)
                if rng:
                    frames += self.dither * rng.standard_normal(frames.shape, np.float32)
                mel, frame_energy = self._analyse(frames)
                part = self._from_mel(mel, frame_energy)
                energy[index * BLOCK : (index + 1) * BLOCK] = self._vad_energy(part, frame_energy)
                yield part

        features = collect(parts())
        if self.subtract_mean:
            features = without_column_means(features)
        return features, energy

    def _analyse(self, frames: Array) -> tuple[Array, Array]:
        if self.remove_dc_offset:
            frames -= frames.mean(1, keepdims=True)
        earlier = np.empty_like(frames)  # pre-emphasis, on the rows laid end to end
        np.multiply(frames.reshape(-1)[:-1], np.float32(self.preemphasis_coefficient), out=earlier.reshape(-1)[1:])
        earlier[:, 0] = frames[:, 0] * np.float32(self.preemphasis_coefficient)
        padded = np.zeros((len(frames), self.fft_size), np.float32)
        np.multiply(np.subtract(frames, earlier, out=earlier), _window(self), out=padded[:, : self.size])
        energy = log_energy(frames if self.raw_energy else padded)
        if self.energy_floor > 0:
            energy = np.maximum(energy, np.float32(np.log(self.energy_floor)))
        power = power_spectrum(padded)
        return (power if self.use_power else np.sqrt(power)) @ _mel_matrix(self), energy

    def _from_mel(self, mel: Array, energy: Array) -> Array:
        if self.use_log_fbank:
            mel = np.log(np.maximum(mel, EPSILON))
        if not self.use_energy:
            return mel
        return np.column_stack([mel, energy] if self.htk_compat else [energy, mel])

    def _vad_energy(self, features: Array, energy: Array) -> Array:
        """The VAD's thresholds are for samples at the 16-bit scale."""
        return np.where(
            energy > np.log(2 * EPSILON), energy + np.float32(2 * np.log(INT16_SCALE / self.sample_scale)), energy
        )


@dataclass(frozen=True)
class Mfcc(Fbank):
    use_energy: bool = True
    num_ceps: int = 13
    cepstral_lifter: float = 22.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.num_ceps <= self.num_mel_bins, "--num-ceps must lie between 1 and --num-mel-bins")
        require(self.use_power and self.use_log_fbank, "--use-power and --use-log-fbank are options of the filterbank")

    @property
    def dim(self) -> int:
        return self.num_ceps

    def _from_mel(self, mel: Array, energy: Array) -> Array:
        cepstra = np.log(np.maximum(mel, EPSILON)) @ _dct_matrix(self)
        if self.use_energy:
            cepstra[:, 0] = energy
        elif self.htk_compat:
            cepstra[:, 0] *= np.sqrt(2)
        return np.roll(cepstra, -1, axis=1) if self.htk_compat else cepstra

    def _vad_energy(self, features: Array, energy: Array) -> Array:
        """Kaldi's VAD takes c0, whether or not the energy has replaced it."""
        return super()._vad_energy(features, energy) if self.htk_compat or self.use_energy else features[:, 0].copy()


@cache
def _window(options: Fbank) -> Array:
    phase = 2 * np.pi * np.arange(options.size) / (options.size - 1)
    hann = 0.5 - 0.5 * np.cos(phase)
    shapes = {
        "povey": hann**0.85,
        "hamming": 0.54 - 0.46 * np.cos(phase),
        "hanning": hann,
        "rectangular": np.ones(options.size),
        "sine": np.sin(phase / 2),
        "blackman": options.blackman_coeff - 0.5 * np.cos(phase) + (0.5 - options.blackman_coeff) * np.cos(2 * phase),
    }
    return shapes[options.window_type].astype(np.float32)


@cache
def _mel_matrix(options: Fbank) -> Array:
    """(fft_size // 2 + 1, bins) triangles that are evenly spaced and straight-sided on the mel scale."""

    def mel(hertz: Array | float) -> Array:
        return np.asarray(1127 * np.log1p(hertz / 700))

    edges = np.linspace(mel(options.low_freq), mel(options.top_frequency), options.num_mel_bins + 2)
    places = mel(np.fft.rfftfreq(options.fft_size, 1 / options.rate))
    matrix = np.maximum(0, 1 - np.abs(places[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    matrix[-1] = 0
    if not matrix.any(0).all():
        raise VoxstageError("--num-mel-bins is too large for this frame length: some bins would be empty")
    return matrix.astype(np.float32)


@cache
def _dct_matrix(options: Mfcc) -> Array:
    """(bins, cepstra) orthonormal DCT-II, with the lifter folded in."""
    bins, order = options.num_mel_bins, np.arange(options.num_ceps)
    matrix = np.sqrt(2 / bins) * np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, order))
    matrix[:, 0] = np.sqrt(1 / bins)
    if options.cepstral_lifter:
        matrix *= 1 + 0.5 * options.cepstral_lifter * np.sin(np.pi * order / options.cepstral_lifter)
    return matrix.astype(np.float32)
