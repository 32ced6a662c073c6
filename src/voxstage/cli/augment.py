"""`voxstage augment`, the command in the wav.scp of an augmented copy."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

from voxstage.corpus.mixes import Mix, Noise
from voxstage.corpus.mixing import render
from voxstage.errors import require


def augment(
    audio: Annotated[str, "an audio file"],
    *,
    speed: Annotated[float, "from 0.5 to 2; the pitch moves too"] = 1.0,
    rir: Annotated[str, "a room's impulse response"] = "",
    shift_output: Annotated[bool, "keep the timing and the length; false keeps the room's delay and tail"] = True,
    noise: Annotated[tuple[str, ...], "SNR:SOUND lasts for the whole recording, and SNR@START:SOUND sounds once"] = (),
    pipes: Annotated[bool, "the sounds are wav.scp entries, so one that ends in | is run as a command"] = False,
) -> None:
    """Write a recording to standard output as a 16-bit WAV, at another speed, in a room or with noise."""
    require(not sys.stdout.isatty(), "this writes a WAV file to standard output; add > FILE")
    mix = Mix(audio, speed, rir, shift_output, tuple(map(Noise.parse, noise)))
    require(pipes or not mix.has_pipes, "a name ends in |; to run it as a command, pass --pipes true")
    with tempfile.NamedTemporaryFile(prefix="voxstage-") as file:
        render(mix, Path(file.name))
        shutil.copyfileobj(file, sys.stdout.buffer)
