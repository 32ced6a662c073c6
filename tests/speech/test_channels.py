"""Channels are chosen by what is in them."""

from itertools import pairwise

import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve

import voxstage
from tests.support import assert_same_vectors, cosine, recipe, run, table, vectors, write_audio
from voxstage.corpus.audio import Audio
from voxstage.corpus.synthetic import RATE, utterance
from voxstage.speech.reader import SpeechReader

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def pairs(shared):
    """Four seconds each, of two people at the same level."""
    files = sorted(shared.glob("chapters/eval/*/*/*"))[::40]
    clips = [soundfile.read(path, frames=4 * RATE)[0] for path in files]
    clips = [0.03 * clip / clip.std() for clip in clips]
    return list(pairwise(clips))


def read(path, *channels, channel=""):
    write_audio(path, np.column_stack(channels), subtype="FLOAT")
    with SpeechReader() as reader:
        return reader.read_speech(Audio(str(path), channel=channel), RATE)


def hiss(clip, level=0.05):
    return RNG.normal(0, level, len(clip))


def across_the_room(clip):
    response = RNG.normal(0, 0.03, 6000) * np.exp(-np.arange(6000) / 1000)
    return np.roll(clip + fftconvolve(clip, response)[: len(clip)], 1200) / 5 + hiss(clip, 0.0005)


def turns(one, other, crosstalk):
    left, right = np.pad(one, (0, len(other))), np.pad(other, (len(one), 0))
    return left + crosstalk * right, right + crosstalk * left


def test_the_channel_with_the_speech_is_used(pairs, tmp_path):
    for speech, _ in pairs:
        layouts = [
            (1, [hiss(speech), speech]),
            (2, [0 * speech, hiss(speech), speech]),
            (0, [speech, speech]),
            (0, [speech, -speech]),
            (0, [speech, across_the_room(speech)]),
        ]
        for wanted, channels in layouts:
            samples, remarks = read(tmp_path / "a.wav", *channels)
            assert cosine(samples, speech) > 0.99999
            assert remarks == [f"channel {wanted} of {len(channels)} was used (see --channel)"]


def test_speech_late_in_a_long_recording_counts(tmp_path):
    right = np.pad(utterance(0, 0), (130 * RATE, 0))
    assert "channel 1" in read(tmp_path / "a.wav", hiss(right), right)[1][0]


def test_different_people_are_refused_with_the_choices(pairs, tmp_path):
    for one, other in pairs:
        for channels in ((one, other), turns(one, other, 0), turns(one, other, 0.1)):
            with pytest.raises(voxstage.BadAudio, match=r"different speech.*--channel 1.*--channel all"):
                read(tmp_path / "a.wav", *channels)


def test_a_mix_that_cancels_is_noticed(pairs, tmp_path):
    one, other = pairs[0]
    with pytest.raises(voxstage.BadAudio, match="cancel"):
        read(tmp_path / "a.wav", one + hiss(one, 0.003), -0.9 * one + hiss(one, 0.003), channel="mix")
    assert cosine(read(tmp_path / "a.wav", one, other, channel="mix")[0], one + other) > 0.99999


@pytest.mark.slow
def test_each_channel_as_a_recording_of_its_own(tmp_path):
    sides = turns(utterance(0, 0), utterance(1, 0), 0)
    audio, apart = tmp_path / "audio", tmp_path / "apart"
    write_audio(audio / "calls/a.wav", np.column_stack(sides))
    for number, side in enumerate(sides):
        write_audio(apart / f"calls-a-ch{number}.wav", side)
    for path in (audio / "ann/b.wav", apart / "ann-b.wav"):
        write_audio(path, utterance(2, 0))
    assert "--channel all" in recipe(tmp_path, audio, status=1).text
    recipe(tmp_path, audio, "--channel", "all", "--stop-stage", 4)
    assert list(table(tmp_path / "exp/t/spk2utt")) == ["ann", "calls-ch0", "calls-ch1"]
    assert "Stage" not in recipe(tmp_path, audio, "--channel", "all", "--stop-stage", 4).text
    run("steps/extract_embeddings.sh", "mfcc-stats", apart, tmp_path / "wanted")
    run("steps/extract_embeddings.sh", "--channel", "all", "mfcc-stats", audio, tmp_path / "step")
    run("voxstage", "embed", "--channel", "all", "--extractor", "mfcc-stats", audio, tmp_path / "npy")
    wanted = vectors(tmp_path / "wanted/embedding.scp")
    for folder in ("exp/t", "step"):
        assert_same_vectors(vectors(tmp_path / folder / "embedding.scp"), wanted)
    assert_same_vectors({path.stem: np.load(path) for path in sorted(tmp_path.glob("npy/*.npy"))}, wanted)
    words = "voxstage", "diarize", audio / "calls/a.wav", "--extractor", "mfcc-stats", "--out", tmp_path / "rttm"
    words += "--speech", "silero"
    run(*words, "--channel", "all")
    assert {line.split()[1] for line in (tmp_path / "rttm").read_text().splitlines()} == {"a-ch0", "a-ch1"}
    assert "were diarized apart" in run(*words).text
