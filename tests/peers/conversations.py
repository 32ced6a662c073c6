"""Synthetic conversations of real speakers, from the project's own tool."""

import numpy as np
import soundfile

from tests.support import run, write_audio
from voxstage.corpus.rttm import read_rttm, write_rttm

CLEAN = "--overlap", 0, "--reverberation", 0, "--min-snr", 35, "--max-snr", 50


def assemble(source, folder, count, seconds, speakers, *options):
    """`speakers` is their number, or the fewest and the most."""
    least, most = np.broadcast_to(speakers, 2)
    sizes = "--count", count, "--seconds", seconds, "--min-speakers", least, "--max-speakers", most
    if not (folder / "reference.uem").exists():
        run("local/make_conversations.sh", *sizes, *options, source, folder)
    return folder


def with_guest(source, folder, count, *options):
    """30 s of one person, with another for 3 s in the middle."""
    return assemble(source, folder, count, 30, 1, "--guests", 1, *CLEAN, *options)


def played_again(source, folder, count, *options):
    """About 20 s of two people, played four times with a little hiss."""
    once = assemble(source, folder / "once", count, 18, 2, *CLEAN, *options)
    rng = np.random.default_rng(0)
    reference = {}
    for name, turns in read_rttm(once / "reference.rttm").items():
        samples, rate = soundfile.read(once / f"audio/{name}.wav")
        write_audio(folder / f"audio/{name}.wav", np.tile(samples, 4) + rng.normal(0, 1e-3, 4 * len(samples)))
        shifts = np.arange(4) * len(samples) / rate
        reference[name] = [turn._replace(start=turn.start + by, end=turn.end + by) for by in shifts for turn in turns]
    write_rttm(folder / "reference.rttm", reference)
    return folder


def speaker_counts(rttm):
    return {name: len({turn.speaker for turn in turns}) for name, turns in read_rttm(rttm).items()}
