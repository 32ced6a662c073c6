"""Decoding with FFmpeg's libraries, as its program does: the first audio track, at the rate that it starts with."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from voxstage.arrays import Array
from voxstage.errors import BadAudio

# For all other formats, FFmpeg's duration is a guess from the bit rate or the time of the last packet.
STATE_LENGTH = ("mov", "matroska", "avi", "caf", "flv", "asf", "flac", "wv", "ape", "tta", "nistsphere", "aiff", "au")
CODEC_SLACK_SECONDS = 0.15  # priming and padding, which headers count in different ways
UNKNOWN_AVI_FRAMES = 2**30
# Where files were joined, each tag between them is a packet that does not decode. Many more mean damage.
LOST_PACKETS, LOST_SHARE = 3, 0.02


class Stated(NamedTuple):
    """What libsndfile has found in the header, if it knows the format."""

    seconds: float = 0.0
    rate: int = 0  # for Opus, that of the encoder's input; FFmpeg gives all Opus at 48 kHz


@contextmanager
def _container(path: str | Path) -> Iterator[Any]:
    import av

    with open(path, "rb") as stream:
        # Without the name, the content alone decides. Without protocols, a playlist cannot open what it names.
        nameless = SimpleNamespace(read=stream.read, seek=stream.seek, tell=stream.tell)
        decoding = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
        with av.open(nameless, "r", container_options={"protocol_whitelist": "none"}, **decoding) as container:  # type: ignore[call-overload]
            yield container


@contextmanager
def _as_bad_audio() -> Iterator[None]:
    import av

    try:
        yield
    except (av.FFmpegError, ValueError, OSError) as error:
        cause = getattr(error, "strerror", error)
        raise BadAudio(f"the file is damaged, or not audio in a known format ({cause})") from None


def has_audio(path: str) -> bool:
    try:
        with Decoder(path, Stated()) as decoder:
            return next(decoder.blocks(), None) is not None
    except BadAudio:
        return False


class Decoder(ExitStack):
    def __init__(self, path: str | Path, header: Stated) -> None:
        super().__init__()
        with _as_bad_audio():
            self._container = self.enter_context(_container(path))
        tracks = self._container.streams.audio
        codec = tracks[0].codec_context if tracks else None
        if codec is None or not codec.sample_rate:
            self.close()
            raise BadAudio("the file has no audio track that can be decoded")
        self._track = tracks[0]
        self._format = self._container.format.name.partition(",")[0]
        self.rate: int = codec.sample_rate  # these two become those of the first frame
        self.channels: int = len(codec.layout.channels)
        self.remarks: tuple[str, ...] = (f"the first of {len(tracks)} audio tracks was used",) if tracks[1:] else ()
        self.stated_seconds = self._stated_seconds(header.seconds)
        self._stated_rate = header.rate
        self._reached = 0.0  # the latest end of a packet, in any track
        self._packets = 0
        self._lost = 0
        self._ends_in_a_packet = False

    def _stated_seconds(self, header_seconds: float) -> float:
        """Of the track; 0 if the header does not say."""
        track = self._track
        if self._format == "mp3":  # only the encoder's own header counts the frames, and it also gives a delay
            return header_seconds if track.start_time else 0.0
        if self._format == "avi":  # its duration is scaled down to the size of the file
            return float(track.frames * track.time_base) if track.frames < UNKNOWN_AVI_FRAMES else 0.0
        return float((track.duration or 0) * track.time_base) if self._format in STATE_LENGTH else 0.0

    def blocks(self) -> Iterator[Array]:
        """(n, channels) float32. Raises at the end if they were not the whole track."""
        import av

        seconds = 0.0
        layout = None
        with _as_bad_audio():
            # Each of several joined files may have its own rate and channels.
            for _, run in groupby(self._frames(), lambda one: (one.sample_rate, one.layout.name, one.format.name)):
                first = next(run)
                if layout is None:
                    layout = first.layout
                    self.rate = self._stated_rate or first.sample_rate
                    self.channels = len(layout.channels)
                converter = av.AudioResampler("flt", layout, self.rate)
                for part in chain.from_iterable(map(converter.resample, chain([first], run, [None]))):
                    seconds += part.samples / self.rate
                    yield part.to_ndarray().reshape(-1, self.channels)
        self._check_whole(seconds)

    def _frames(self) -> Iterator[Any]:
        import av

        for packet in self._container.demux():
            if packet.pts is not None:
                self._reached = max(self._reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.size:
                self._ends_in_a_packet = packet.is_corrupt
            if packet.stream.index == self._track.index:
                self._packets += 1
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    self._lost += 1

    def _check_whole(self, seconds: float) -> None:
        stated = self.stated_seconds
        found = seconds
        if self._format in STATE_LENGTH and not stated:  # a length for all tracks together, as in Matroska
            stated = (self._container.duration or 0) / 1e6
            found = max(seconds, self._reached)
        if found < stated - CODEC_SLACK_SECONDS:
            raise BadAudio(f"the file is truncated or damaged: it promises {stated:.2f} s, but holds {found:.2f} s")
        if self._ends_in_a_packet and self._format in STATE_LENGTH:
            raise BadAudio("the file is truncated")
        if self._lost > max(LOST_PACKETS, LOST_SHARE * self._packets) or (self._lost and not seconds):
            raise BadAudio(f"the file is damaged: {self._lost} of its {self._packets} packets do not decode")
