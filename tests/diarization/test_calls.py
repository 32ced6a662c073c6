"""Recordings with several channels."""

import json

import numpy as np
import pytest
import soundfile

from tests.peers.conversations import CLEAN, assemble
from tests.support import recipe, run, table, write_audio
from voxstage.corpus.rttm import read_rttm, write_rttm

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def call(shared, tmp_path_factory):
    """Each side's samples, without crosstalk, and their turns."""
    options = *CLEAN, "--overlap", 0.4, "--crosstalk", "inf", "--telephone", 1
    folder = assemble(shared / "chapters/eval", tmp_path_factory.mktemp("call"), 1, 20, 2, *options)
    [(name, turns)] = read_rttm(folder / "reference.rttm").items()
    return *soundfile.read(folder / f"audio/{name}.wav")[0].T, turns


def speakers_by_channel(turns):
    return sorted(channel for _, channel in {turn[2:] for turn in turns})


def test_one_person_on_each_side(call, campplus, segmentation, tmp_path):
    left, right, turns = call
    calls = {
        "clean": (left, right),
        "crosstalk": (left + 0.15 * right, right + 0.15 * left),
        "echo": (left + 0.1 * np.roll(right, 4000), right + 0.1 * np.roll(left, 2500)),
        "faint": (left + 0.1 * right, 0.05 * (right + 0.1 * left)),
        "unused": (left, right, 0 * left),
    }
    for name, channels in calls.items():
        write_audio(tmp_path / f"audio/{name}.wav", np.column_stack(channels))
    write_rttm(tmp_path / "reference", dict.fromkeys(calls, turns))
    for speech in ("auto", "silero"):
        words = (
            "--speech",
            speech,
            "--reference",
            tmp_path / "reference",
            campplus,
            tmp_path / "audio",
            tmp_path / speech,
        )
        run("steps/diarize.sh", *words)
        assert list(map(speakers_by_channel, read_rttm(tmp_path / speech / "rttm").values())) == [["1", "2"]] * len(
            calls
        )
        results = json.loads((tmp_path / speech / "results.json").read_text())
        assert max(part["der"] for part in results["recordings"].values()) < 0.1
    speakers = table(tmp_path / "auto/data/utt2spk")
    channels = {(speakers[utt], rest.split()[3]) for utt, rest in table(tmp_path / "auto/data/segments").items()}
    assert len(channels) == len(set(speakers.values())) == 2 * len(calls)
    run("steps/diarize.sh", campplus, tmp_path / "auto/data", tmp_path / "again")
    assert (tmp_path / "again/rttm").read_text() == (tmp_path / "auto/rttm").read_text()


def test_channels_that_are_no_sides(call, shared, campplus, segmentation, tmp_path):
    left, right, _ = call
    both = left + right
    middle = soundfile.read(max(shared.glob("librispeech/*/*"), key=lambda path: path.stat().st_size))[0][:128000]
    recordings = {
        "twice": (both, both),
        "second": (0 * both, both),
        "panned": (np.concatenate([left + 0.1 * right, middle]), np.concatenate([right + 0.1 * left, middle])),
    }
    for name, channels in recordings.items():
        write_audio(tmp_path / f"audio/{name}.wav", np.column_stack(channels))
    run("steps/diarize.sh", campplus, tmp_path / "audio", tmp_path / "out")
    found = {name: speakers_by_channel(turns) for name, turns in read_rttm(tmp_path / "out/rttm").items()}
    assert found == {"twice": ["1"] * 2, "second": ["1"] * 2, "panned": ["1"] * 3}
    channels = {tuple(rest.split()[::3]) for rest in table(tmp_path / "out/data/segments").values()}
    assert channels == {("twice", "0"), ("second", "1"), ("panned", "mix")}


def test_the_turns_of_a_mix_are_read_from_the_mix(call, campplus, segmentation, tmp_path):
    audio = write_audio(tmp_path / "call.wav", np.column_stack(call[:2]))
    words = "voxstage", "diarize", audio, "--extractor", campplus, "--out", tmp_path / "rttm"
    run(*words, "--channel", "mix", "--data-out", tmp_path / "turns")
    recipe(tmp_path, tmp_path / "turns", "--stop-stage", 3)
    assert list(table(tmp_path / "exp/t/embedding.scp")) == list(table(tmp_path / "turns/segments"))
    assert {rest.split()[3] for rest in table(tmp_path / "turns/segments").values()} == {"mix"}
    run(*words, "--channel", 1)
    assert speakers_by_channel(read_rttm(tmp_path / "rttm")["call"]) == ["2"]
