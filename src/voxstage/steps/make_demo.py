"""local/make_demo.sh"""

from pathlib import Path
from typing import Annotated

import soundfile

from voxstage.corpus.synthetic import RATE, utterance
from voxstage.files import atomic, write_lines

SPEAKERS = {"train": range(24), "eval": range(100, 108)}
UTTERANCES = 8
VOICES = 2  # the revision of the synthesiser: a demo that an earlier one made is made again


def make_demo(directory: Annotated[Path, "where train/ and eval/ go"]) -> None:
    """Make a small corpus of synthetic voices. It shows that the recipe works, and nothing about real speech."""
    stamp = directory / ".voices"
    is_current = stamp.exists() and stamp.read_text().strip() == str(VOICES)
    for name, speakers in SPEAKERS.items():
        for speaker in speakers:
            for index in range(UTTERANCES):
                path = directory / name / f"synthetic{speaker:03}" / f"{index}.wav"
                if not (is_current and path.exists()):
                    with atomic(path) as stream:
                        soundfile.write(stream, utterance(speaker, index), RATE, format="WAV")
    write_lines(stamp, [str(VOICES)])
