"""An utterance's samples: from a file or a pipe, cut to its segment, one channel, at the model's rate."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import soundfile
import soxr

from voxstage.arrays import Array, batches
from voxstage.corpus.decoding import Header, Sound, blocks, open_sound, stated_header
from voxstage.corpus.mixes import Mix
from voxstage.corpus.pipes import pipe_inputs
from voxstage.errors import BadAudio, VoxstageError
from voxstage.long_arrays import Series, collect

MAX_OVERSHOOT = 0.5  # seconds that a segment may run past its recording, as in Kaldi
TYPICAL_BYTES_PER_SECOND = 32_000
MIX, ALL = "mix", "all"  # in place of a channel's number
ARCHIVE_ENTRY = re.compile(r"(.+):([0-9]{1,18})$")


class Audio(NamedTuple):
    """Where an utterance's sound is."""

    source: str  # a path, or a command if `piped`
    piped: bool = False
    start: float = 0.0
    end: float = -1.0  # -1: to the end
    channel: str = ""  # a number from 0, MIX, ALL, or "" for the one that has the speech
    effects: str = ""  # of an augmented copy, as utt2aug has them
    offset: int | None = None  # in bytes, of a WAV inside an archive

    @classmethod
    def from_entry(cls, entry: str) -> Self:
        """From a wav.scp entry. Nothing else ever runs a command."""
        if entry.endswith("|"):
            return cls(entry[:-1].strip(), True)
        if entry[-1:].isdigit() and (match := ARCHIVE_ENTRY.fullmatch(entry)) and not os.path.isfile(entry):
            return cls(match[1], offset=int(match[2]))
        return cls(entry)

    @property
    def entry(self) -> str:
        if self.offset is not None:
            return f"{self.source}:{self.offset}"
        return f"{self.source} |" if self.piped else self.source

    def part(self, start: float, end: float, channel: str, effects: str) -> "Audio":
        return Audio(self.source, self.piped, start, end, channel, effects, self.offset)

    @property
    def is_file(self) -> bool:
        return not self.piped and self.offset is None

    def files(self) -> list[str]:
        """The path, or the files that the command is known to read."""
        if not self.piped:
            return [self.source]
        inputs = pipe_inputs(self.source)
        return inputs.files if inputs else []

    def estimate_seconds(self) -> float:
        """The duration, without decoding: exact from a segment or a header, else a guess from the size."""
        if self.end >= 0:
            return self.end - self.start
        files = [name for name in self.files() if os.path.isfile(name)]
        if files and self.offset is not None:
            return _entry_bytes(files[0], self.offset) / TYPICAL_BYTES_PER_SECOND
        for name in files:
            if header := stated_header(name):
                return max(header.seconds - self.start, 0.0)
        return sum(Path(name).stat().st_size for name in files) / TYPICAL_BYTES_PER_SECOND or 5.0


def check_channel(channel: str) -> None:
    if not re.fullmatch(rf"|{MIX}|{ALL}|[0-9]{{1,3}}", channel):
        raise VoxstageError(f"--channel takes a number from 0, {MIX} or {ALL}, but got {channel!r}")


def read_header(audio: Audio) -> Header | None:
    """Of the whole recording, without decoding where that will do. None if it cannot be read."""
    if audio.is_file and (header := stated_header(audio.source)):
        return header
    with AudioReader() as reader, suppress(BadAudio):
        return Header.of(reader.open(audio).file)
    return None


def read_headers(recordings: Iterable[Audio]) -> list[Header | None]:
    """Threads hide the delay of a network file system."""
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda part: list(map(read_header, part)), batches(recordings, 16))
        return [header for part in parts for header in part]


class AudioReader:
    """Reads utterances. The last recording stays open, so its segments cost one decoding between them."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._source: tuple[str, bool, int | None] | None = None
        self._sound: Sound | str = ""  # the recording, or why it cannot be read

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()
        self._cleanup.close()

    @cached_property
    def scratch(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="voxstage-")))

    def seconds(self, audio: Audio) -> float:
        sound = self.open(audio).file
        first, last = _span(audio, sound.frames, sound.samplerate)
        return float((last - first) / sound.samplerate)

    def channels(self, audio: Audio) -> int:
        return int(self.open(audio).file.channels)

    def read(self, audio: Audio, rate: float) -> tuple[Series, list[str]]:
        """Float32 samples in [-1, 1], and remarks on what was done to them. Unless it is named, of channel 0."""
        sound = self.open(audio)
        try:
            return collect(_read(sound.file, audio, rate)), [*sound.remarks, *_remarks(sound.file, rate)]
        except BadAudio as error:
            self._close()  # a decoder does not recover from a fault
            raise BadAudio(f"{audio.source}: {error}") from None

    def _close(self) -> None:
        if isinstance(self._sound, Sound):
            self._sound.file.close()
        self._source = None

    def open(self, audio: Audio) -> Sound:
        if self._source != (audio.source, audio.piped, audio.offset):
            self._close()
            self._source = (audio.source, audio.piped, audio.offset)
            try:
                self._sound = self._decode(audio)
            except (BadAudio, PermissionError) as error:
                self._sound = f"{audio.entry}: {getattr(error, 'strerror', error)}"
        if isinstance(self._sound, str):
            raise BadAudio(self._sound)
        return self._sound

    def _decode(self, audio: Audio) -> Sound:
        return open_sound(_as_file(audio, self.scratch / "whole"), self.scratch / "decoded")


def _as_file(audio: Audio, scratch: Path) -> Path:
    if audio.piped:
        return run_pipe(audio.source, scratch)
    if audio.offset is None or not os.path.isfile(audio.source):
        return Path(audio.source)
    if not (left := _entry_bytes(audio.source, audio.offset)):
        raise BadAudio("no WAV starts at that offset of the archive")
    with open(audio.source, "rb") as archive, scratch.open("wb") as stream:
        archive.seek(audio.offset)
        while block := archive.read(min(left, 2**20)):
            left -= stream.write(block)
    return scratch


def _entry_bytes(archive: str, offset: int) -> int:
    """Of the WAV at this place in one of Kaldi's archives; 0 if there is none."""
    with open(archive, "rb") as stream:
        head = os.pread(stream.fileno(), 8, offset)
    return 8 + int.from_bytes(head[4:], "little") if head.startswith(b"RIFF") else 0


def run_pipe(command: str, output: Path) -> Path:
    if mix := Mix.parse(command):
        from voxstage.corpus.mixing import render  # which reads its sounds through this module

        render(mix, output)
        return output
    with output.open("wb") as stream:
        # With pipefail, a failed decoder is not hidden by a filter after it.
        shell = ["bash", "-o", "pipefail", "-c", command]
        result = subprocess.run(shell, stdin=subprocess.DEVNULL, stdout=stream, stderr=subprocess.PIPE, check=False)
    # 141 is SIGPIPE: a later command, such as `sox ... trim`, had read all that it wanted.
    if result.returncode not in (0, 141):
        complaint = " ".join(result.stderr.decode(errors="replace").split())[-300:]
        raise BadAudio(f"the command exited with status {result.returncode}: {complaint}".removesuffix(": "))
    if not output.stat().st_size:
        raise BadAudio("the command wrote nothing")
    return output


def _span(audio: Audio, frames: int, rate: int) -> tuple[int, int]:
    length = frames / rate
    if audio.end > length + MAX_OVERSHOOT or (audio.start > 0 and audio.start >= length):
        raise BadAudio(
            f"the segment from {audio.start:g} to {audio.end:g} s is outside the recording of {length:.3f} s"
        )
    return round(audio.start * rate), frames if audio.end < 0 else min(round(audio.end * rate), frames)


def _read(sound: soundfile.SoundFile, audio: Audio, rate: float) -> Iterator[Array]:
    first, last = _span(audio, sound.frames, sound.samplerate)
    if audio.channel.isdigit() and int(audio.channel) >= sound.channels:
        raise BadAudio(f"there is no channel {audio.channel}: the file has {sound.channels}, counted from 0")
    try:
        sound.seek(first)
    except soundfile.LibsndfileError:
        raise BadAudio("the file is truncated or damaged") from None
    resampler = soxr.ResampleStream(sound.samplerate, rate, 1) if sound.samplerate != rate else None
    if last <= first:
        yield np.zeros(0, np.float32)
    consumed = 0
    for block in blocks(sound, last - first):
        mono = block.mean(1) if audio.channel == MIX else np.ascontiguousarray(block[:, int(audio.channel or 0)])
        if not np.isfinite(mono).all():
            raise BadAudio("the samples hold NaN or infinity")
        check_scale(mono)
        consumed += len(block)
        yield resampler.resample_chunk(mono, last=consumed == last - first) if resampler else mono


def check_scale(samples: Array) -> None:
    """Floats at the scale of 16-bit integers would give other features, and so a wrong vector."""
    if len(samples) and (peak := max(samples.max(), -samples.min())) > 64:
        raise BadAudio(f"the samples reach {peak:.0f}, but floats must lie in [-1, 1]; divide them by 32768")


def _remarks(sound: soundfile.SoundFile, rate: float) -> list[str]:
    if sound.samplerate > rate:
        return [f"resampled from {sound.samplerate} to {rate} Hz"]
    if sound.samplerate < rate:
        return [f"resampled from {sound.samplerate} up to {rate} Hz (warning: the model expects a wider band)"]
    return []
