"""Augmented recordings, against Kaldi's wav-reverberate on real speech and noise."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import fftconvolve

from tests.support import run, write_audio
from voxstage.corpus.audio import Audio, AudioReader
from voxstage.corpus.mixes import Mix, Noise
from voxstage.corpus.pipes import pipe_inputs
from voxstage.errors import BadAudio
from voxstage.speech.effects import room_response

RATE = 16000


@pytest.fixture
def sounds(shared, tmp_path):
    """Speech, a room whose direct sound comes late, and two noises."""
    speech = soundfile.read(min(shared.glob("librispeech/*/*")))[0][: 3 * RATE]
    room = np.pad(room_response(RATE, 0.4, 3, np.random.default_rng(0)), (200, 0)) / 2
    rain, other = (soundfile.read(path)[0] for path in sorted(shared.glob("noise/*.*"))[:2])
    named = {"speech": speech / 2, "room": room, "short": rain[:RATE], "long": other}
    return [str(write_audio(tmp_path / f"{name}.wav", samples)) for name, samples in named.items()]


def samples_of(mix, channel=""):
    with AudioReader() as reader:
        return reader.read(Audio.from_entry(mix.entry)._replace(channel=channel), RATE)[0][:]


@pytest.mark.parametrize("in_blocks", [False, True])
def test_rooms_and_noises_are_as_kaldis(kaldi, sounds, tmp_path, monkeypatch, in_blocks):
    speech, room, short, long = sounds
    if in_blocks:
        monkeypatch.setattr("voxstage.long_arrays.MEMORY_BYTES", 2**15)
        monkeypatch.setattr("voxstage.long_arrays.BLOCK_BYTES", 2**14)
    backgrounds = ",".join(f"wav-reverberate --duration=3 {noise} - |" for noise in (short, long))
    cases = {
        f"--impulse-response={room}": Mix(speech, rir=room),
        f"--impulse-response={room} --shift-output=false": Mix(speech, rir=room, shift_output=False),
        f"--additive-signals='{backgrounds}' --snrs=5,13 --start-times=0,0": Mix(
            speech, noises=(Noise(short, 5), Noise(long, 13))
        ),
        f"--impulse-response={room} --additive-signals={short},{long} --snrs=0,10 --start-times=0.5,2": Mix(
            f"cat {speech} |", rir=room, noises=(Noise(short, 0, 0.5), Noise(long, 10, 2))
        ),
    }
    for options, mix in cases.items():
        kaldi.run(f"wav-reverberate {options} {speech} {tmp_path}/kaldi.wav")
        wanted = soundfile.read(tmp_path / "kaldi.wav")[0]
        found = samples_of(mix)
        assert len(found) == len(wanted)
        # Without the shift, Kaldi repeats the start where the tail should be.
        np.testing.assert_allclose(found[: 3 * RATE], wanted[: 3 * RATE], atol=8 / 32768, rtol=0, err_msg=options)

    # Those few levels are the rounding of Kaldi's FFT.
    dry, response = soundfile.read(speech)[0], soundfile.read(room)[0]
    wet = fftconvolve(dry, response)
    exact = wet * np.sqrt(np.mean(dry**2) / np.mean(wet**2))
    np.testing.assert_allclose(samples_of(Mix(speech, rir=room, shift_output=False)), exact, atol=0.6 / 32768, rtol=0)


def test_a_speed_moves_the_length_and_the_pitch_and_keeps_the_channels(tmp_path):
    tones = np.sin(2 * np.pi * np.outer(np.arange(RATE) / RATE, [500, 1000])) / 2
    mix = Mix(str(write_audio(tmp_path / "tones.wav", tones)), speed=1.25)
    for channel, hertz in (("0", 625), ("1", 1250)):
        samples = samples_of(mix, channel)
        assert len(samples) == RATE / 1.25
        assert np.abs(np.fft.rfft(samples, RATE)).argmax() == hertz


def test_the_entry_is_a_command_that_a_shell_can_run_whatever_the_files_are_called(sounds, tmp_path):
    speech, room, short, _ = sounds
    odd = str(Path(short).rename(tmp_path / "it's $(touch x); a=b, `c`.wav"))
    mix = Mix(Mix(speech, speed=0.9).entry, rir=room, noises=(Noise(Mix(odd, rir=room).entry, -3, 0.25),))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-c", mix.command], env=os.environ | path, cwd=tmp_path, capture_output=True, check=True
    )
    np.testing.assert_array_equal(soundfile.read(io.BytesIO(result.stdout))[0], samples_of(mix))
    assert pipe_inputs(mix.command).files == [speech, room, odd, room]
    assert "--pipes true" in run("voxstage", "augment", "touch x |", cwd=tmp_path, status=1).text
    assert not (tmp_path / "x").exists()


def test_a_sound_that_cannot_serve_is_named(sounds, tmp_path):
    silent = str(write_audio(tmp_path / "silent.wav", np.zeros(100)))
    with pytest.raises(BadAudio, match=r"silent\.wav is silent"):
        samples_of(Mix(sounds[0], rir=silent))
    with pytest.raises(BadAudio, match=r"gone\.wav: "):
        samples_of(Mix(sounds[0], noises=(Noise(str(tmp_path / "gone.wav"), 5),)))


ENTRIES = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1)
NOISES = st.builds(Noise, ENTRIES, st.integers(-20, 40), st.none() | st.integers(0, 99999).map(lambda ms: ms / 1000))


@given(st.builds(Mix, ENTRIES, st.sampled_from([0.9, 1.0]), ENTRIES, st.booleans(), st.lists(NOISES).map(tuple)))
def test_a_command_is_read_back_and_no_other_is_taken_for_one(mix):
    assert Mix.parse(mix.command) == mix
    assert Mix.parse(f"{mix.command} | cat") is None
