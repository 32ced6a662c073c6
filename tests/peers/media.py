"""Files as FFmpeg's encoders and muxers write them."""

import av
import numpy as np
import soxr

RATE = 16000


def write_media(path, samples, codec, *, rate=RATE, layout="mono", tracks=1, video_seconds=0, muxer=None, **options):
    """`samples` are mono at 16 kHz. The options are the muxer's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = np.tile(soxr.resample(samples, RATE, rate), (len(av.AudioLayout(layout).channels), 1))
    with av.open(str(path), "w", muxer, options=options) as container:
        container.metadata["title"] = "A title"
        audio = [container.add_stream(codec, rate, layout=layout) for _ in range(tracks)]
        if video_seconds:
            video = container.add_stream("mpeg4", 5, width=32, height=32)
            pictures = [av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")] * 5 * video_seconds
            for number, picture in enumerate(pictures):
                picture.pts = number
                container.mux(video.encode(picture))
            container.mux(video.encode(None))
        for track in audio:
            for first in range(0, rows.shape[1], 1024):
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(rows[:, first : first + 1024]), "fltp", layout)
                frame.sample_rate = rate
                frame.pts = first
                container.mux(track.encode(frame))
            container.mux(track.encode(None))
    return path


def joined(path, *parts):
    """As `cat` joins them."""
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path
