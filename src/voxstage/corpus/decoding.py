"""Audio files as streams of samples.

libsndfile reads in place what it can seek in exactly. All else is decoded by FFmpeg's libraries into a scratch file.
Both take part of a file for all of it without complaint, so what they give is held against what the header states.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import soundfile

from voxstage.arrays import Array
from voxstage.corpus.ffmpeg import Decoder, Stated, has_audio
from voxstage.errors import BadAudio

MAX_HOURS = 24
RATES = range(1000, 768_001)
BLOCK = 2**18
# Lossy decoders give other samples after a seek, and libsndfile stops at the end of the first of joined streams.
FOR_FFMPEG = ("MP3", "OGG", "NIST")
UNKNOWN_FRAMES = 2**62
# A program that writes to a pipe cannot know the length, and puts one of these in the header.
UNKNOWN_LENGTHS = (
    *(range(1), range(0x7F000000, 0x7F000100), range(0x7FFF0000, 0x80010000)),
    *(range(0xFFFF0000, 2**32), range(2**62, 2**64)),
)
SLACK_BYTES = 1024  # writers miscount a header or a pad byte
STRAY_BYTES = 2**14  # more than this after a WAV's audio is a chunk, a tag, or audio that the header leaves out
STATED_AND_FOUND = re.compile(r"(?:SSND|Data Size|riff|Riff size) +: (\d+) \(should be (\d+)")  # in libsndfile's log
OGG_PAGE = b"OggS\0"
OGG_HEADER_BYTES = 27  # the last one counts the segments, whose sizes follow
OGG_MAX_PAGE_BYTES = 65307
FLAC_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")


class Sound(NamedTuple):
    file: soundfile.SoundFile  # ready for exact seeking
    remarks: tuple[str, ...] = ()


class Header(NamedTuple):
    rate: int
    channels: int
    seconds: float

    @classmethod
    def of(cls, sound: soundfile.SoundFile) -> Self:
        return cls(sound.samplerate, sound.channels, sound.frames / sound.samplerate)


def check_limits(rate: int, frames: int) -> None:
    if rate not in RATES:
        raise BadAudio(f"the sample rate {rate} Hz is outside {RATES[0]} to {RATES[-1]} Hz")
    if _is_past_limit(rate, frames):
        raise BadAudio(f"the recording is longer than the limit of {MAX_HOURS} hours; cut it into several files")


def open_header(path: str | Path) -> soundfile.SoundFile | None:
    """The file as libsndfile opens it; None if it does not."""
    with suppress(soundfile.LibsndfileError, TypeError):
        return soundfile.SoundFile(os.fsencode(path))
    return None


def stated_header(path: str) -> Header | None:
    """None if only decoding would tell the length."""
    if not (sound := open_header(path)):
        return None
    with sound:
        return Header.of(sound) if sound.frames < UNKNOWN_FRAMES else None


def is_too_long(path: str) -> bool:
    """Going by its header."""
    if not (sound := open_header(path)):
        return False
    with sound:
        return _is_past_limit(sound.samplerate, _sure_frames(sound))


def decodes(path: str) -> bool:
    """Whether it holds audio in a known format, going by its start."""
    return os.path.isfile(path) and has_audio(path)


def open_sound(path: Path, scratch: Path) -> Sound:
    if not os.path.isfile(path):
        raise BadAudio("it is not a plain file" if os.path.exists(path) else "there is no such file")
    with path.open("rb") as stream:
        head = stream.read(1024)
        if not head:
            raise BadAudio("the file is empty")
        if head[:4] == b"RIFF" and head[8:12] == b"WAVE":
            _check_wav(stream)
        if head.startswith(OGG_PAGE):
            _check_ogg(stream)
    sound = open_header(path)
    stated = Stated()
    if sound is not None:
        _check_log(sound.extra_info)
        frames = sound.frames if sound.frames < UNKNOWN_FRAMES else 0
        check_limits(sound.samplerate, _sure_frames(sound))
        is_joined = sound.format == "FLAC" and _has_another_flac(path)
        if frames and sound.format not in FOR_FFMPEG and sound.seekable() and not is_joined:
            return Sound(sound)
        stated = Stated(frames / sound.samplerate, sound.samplerate)
        sound.close()
    try:
        return _transcode(path, scratch, stated)
    except BadAudio as error:
        if b"embedded-shorten" not in head:
            raise
        advice = f"For shorten-compressed SPHERE, use this wav.scp line: <id> sph2pipe -f wav -p {path} |"
        raise BadAudio(f"{error}. {advice}") from None


def blocks(sound: soundfile.SoundFile, frames: int) -> Iterator[Array]:
    """The next `frames` frames, as (n, channels) float32 blocks."""
    while frames > 0:
        try:
            block = sound.read(min(frames, BLOCK), dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise BadAudio(f"the file is truncated or damaged ({error.error_string})") from None
        if not len(block):
            raise BadAudio("the file is truncated")
        frames -= len(block)
        yield block


def _is_past_limit(rate: int, frames: int) -> bool:
    return frames > MAX_HOURS * 3600 * rate


def _sure_frames(sound: soundfile.SoundFile) -> int:
    """0 if the header has no length. That of an MP3 may be a guess."""
    return int(sound.frames) if sound.format != "MP3" and sound.frames < UNKNOWN_FRAMES else 0


def _is_unknown(length: int) -> bool:
    return any(length in span for span in UNKNOWN_LENGTHS)


def _check_wav(stream: BinaryIO) -> None:
    """Raises if the header states clearly more audio than there is, or clearly less."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(12)
    while len(header := stream.read(8)) == 8:
        name, length = struct.unpack("<4sI", header)
        left = size - stream.tell()
        stream.seek(length + length % 2, os.SEEK_CUR)
        if name != b"data":
            continue
        if left > 0 and _is_unknown(length):
            return
        if length > left + SLACK_BYTES:
            raise BadAudio(f"the file is truncated: its header promises {length} bytes of audio, but {left} follow")
        if left > length + STRAY_BYTES and not re.match(rb"\0?(ID3|(?!RIFF)\w{3}[\w ])", stream.read(5)):
            raise BadAudio(
                f"its header states {length} bytes of audio, but {left} follow: the header is wrong, or files were "
                "joined. `ffmpeg -ignore_length 1 -i` reads all of it"
            )
        return


def _check_ogg(stream: BinaryIO) -> None:
    """It states no length, but each of its pages does."""
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - OGG_MAX_PAGE_BYTES))
    _, mark, rest = stream.read().rpartition(OGG_PAGE)
    page = mark + rest
    segments = page[OGG_HEADER_BYTES - 1] if len(page) >= OGG_HEADER_BYTES else 0
    if mark and len(page) < OGG_HEADER_BYTES + segments + sum(page[OGG_HEADER_BYTES:][:segments]):
        raise BadAudio("the file is truncated")


def _check_log(log: str) -> None:
    sizes = ((int(stated), int(found)) for stated, found in STATED_AND_FOUND.findall(log))
    if any(stated > found + SLACK_BYTES and not _is_unknown(stated) for stated, found in sizes):
        raise BadAudio("the file is truncated")


def _has_another_flac(path: Path) -> bool:
    starts = 0
    carried = b""
    with path.open("rb") as stream:
        while starts < 2 and (block := stream.read(2**20)):
            starts += len(FLAC_START.findall(carried + block))
            carried = block[-7:]
    return starts > 1


def _transcode(path: Path, scratch: Path, stated: Stated) -> Sound:
    with Decoder(path, stated) as decoder, scratch.open("wb") as stream:
        check_limits(decoder.rate, int(decoder.stated_seconds * decoder.rate))
        frames = 0
        for block in decoder.blocks():
            stream.write(block.data)
            frames += len(block)
            check_limits(decoder.rate, frames)
    raw = {"samplerate": decoder.rate, "channels": decoder.channels, "subtype": "FLOAT", "format": "RAW"}
    return Sound(soundfile.SoundFile(scratch, **raw), decoder.remarks)
