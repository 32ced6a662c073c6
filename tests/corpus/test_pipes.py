"""Which commands are known by their words, and which have to be run to see what they give."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxstage.corpus.pipes import pipe_inputs


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    for name in ("a.wav", "b c.wav", "sub/a.flac", "sub/b.flac", "list.txt"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CORPUS", "sub")
    monkeypatch.delenv("UNSET", raising=False)


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("sox 'b c.wav' -t wav - trim 1 2", ["b c.wav"]),
        ("/opt/bin/sph2pipe -f wav -p -c 1 a.wav 2>/dev/null", ["a.wav"]),
        ("flac -dcs ${CORPUS}/a.flac | sox -t wav - -t wav - speed 0.9", ["sub/a.flac"]),
        ("cd sub && cat a.flac", ["sub/a.flac"]),
        ("cd $CORPUS; sox *.flac -t wav -", ["sub/a.flac", "sub/b.flac"]),
        ("dd if=a.wav", ["a.wav"]),
        ("cat <a.wav", ["a.wav"]),
        ('wav-reverberate --impulse-response="sox sub/b.flac -t wav - |" a.wav -', ["sub/b.flac", "a.wav"]),
    ],
)
def test_the_files_of_a_plain_pipeline(command, wanted):
    assert list(map(os.path.normpath, pipe_inputs(command).files)) == wanted


@pytest.mark.parametrize(
    "command",
    [
        "./decode.sh a.wav",
        "sox a.wav $UNSET/a.flac -t wav -",
        "sox a.wav $(ls sub) -t wav -",
        "sox a.wav `ls` -t wav -",
        "sox a.wav {x,y}.wav -t wav -",
        "ffmpeg -f concat -i list.txt -f wav -",
        "ffmpeg -i a.wav -i http://host/a.wav -f wav -",
        "sox sub/a.flac a.wav && cat a.wav",
        "cat sub/a.flac >a.wav",
        "cat a.wav | python3 filter.py",
        "sox -n -t wav - synth 1",
        "cat 'a.wav",
    ],
)
def test_anything_else_has_to_be_run(command):
    assert pipe_inputs(command) is None


def test_the_words_say_what_is_done_and_not_where_the_files_lie():
    words = [
        pipe_inputs(f"sox {name} -t wav - speed {speed}").words
        for name, speed in (("a.wav", 1), ("./a.wav", 1), ("a.wav", 2))
    ]
    assert words[0] == words[1] != words[2]


@given(
    st.lists(
        st.sampled_from(["cat", "cd", "&&", "|", "a.wav", "'", '"', "=", "$", "*", "[", ">", "\0", ","]), max_size=8
    )
)
def test_any_command_names_files_that_exist_or_none(words):
    inputs = pipe_inputs(" ".join(words))
    assert inputs is None or (inputs.files and all(map(os.path.isfile, inputs.files)))
