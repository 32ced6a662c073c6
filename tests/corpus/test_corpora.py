"""Data directories, folders, manifests, trial lists and RTTM files."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import data_dir, run, synthetic_folder, table
from voxstage.corpus.datadir import Segment
from voxstage.corpus.rttm import Turn, read_regions, read_rttm, read_uem, write_rttm
from voxstage.corpus.sources import read_corpus
from voxstage.corpus.trial_names import Names
from voxstage.corpus.trials import read_trials
from voxstage.errors import VoxstageError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_a_folder_gives_distinct_ids_that_start_with_the_speaker(tmp_path):
    names = ["1/a.wav", "1/a.FLAC", "1/x/a.wav", "1/x-a.wav", "13/a.wav", "Zoë B/my clip.m4a"]
    corpus = read_corpus(touch(tmp_path, *names, "1/._a.wav", "1/notes.txt"))
    assert sorted(corpus.wav.values()) == sorted(str(tmp_path / name) for name in names)
    assert all(utt.startswith(f"{speaker}-") for utt, speaker in corpus.utt2spk.items())
    assert corpus.utt2spk["Zoë_B-my_clip"] == "Zoë_B"


def test_flat_mixed_and_language_folders(tmp_path):
    assert read_corpus(touch(tmp_path / "flat", "a.wav", "b.wav")).utt2spk == {"a": "a", "b": "b"}
    corpus = read_corpus(touch(tmp_path / "lid", "fr/ann/1.wav", "de/2.wav"), languages=True)
    assert (corpus.utt2lang, corpus.utt2spk) == (
        {"fr-ann-1": "fr", "de-2": "de"},
        {"fr-ann-1": "fr-ann", "de-2": "de-2"},
    )
    for names, message in (
        (["a.wav", "s/b.wav"], "also beside"),
        (["a b/1.wav", "a_b/2.wav"], "differ only"),
        (["x.txt"], "no audio"),
    ):
        with pytest.raises(VoxstageError, match=message):
            read_corpus(touch(tmp_path / message, *names))


def test_missing_tables_are_derived(tmp_path):
    wav = ["b /b.wav", "a /a.wav"]
    assert read_corpus(data_dir(tmp_path / "1", wav_scp=wav, spk2utt=["s b a"])).utt2spk == {"a": "s", "b": "s"}
    assert read_corpus(data_dir(tmp_path / "2", wav_scp=wav)).utt2spk == {"a": "a", "b": "b"}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"utt2spk": ["a s"]}, "utt2spk lacks 1 ids that wav.scp has: b"),
        ({"utt2spk": ["a s", "b s", "c s"]}, "utt2spk has: c"),
        ({"utt2spk": ["a s", "b s"], "spk2utt": ["s a", "t b"]}, "spk2utt, line 2"),
        ({"segments": ["u a 2 1"]}, "segments, line 1: u must have"),
        ({"segments": ["u a 0,5 1"]}, "such as 1.25"),
        ({"segments": ["u z 0 1"]}, "recording z is not in wav.scp"),
        ({"wav_scp": []}, "no utterances"),
    ],
)
def test_tables_that_make_no_sense(tmp_path, tables, message):
    with pytest.raises(VoxstageError, match=message):
        read_corpus(data_dir(tmp_path, **({"wav_scp": ["a /a.wav", "b /b.wav"]} | tables)))


def test_relative_paths_are_found_or_called_ambiguous(tmp_path, monkeypatch):
    data = data_dir(touch(tmp_path / "corpus", "wav/a b.wav") / "data/train", wav_scp=['a "wav/a b.wav"'])
    monkeypatch.chdir(tmp_path)
    assert read_corpus(data).wav == {"a": str(tmp_path / "corpus/wav/a b.wav")}
    touch(tmp_path, "wav/a b.wav")
    with pytest.raises(VoxstageError, match="under both"):
        read_corpus(data)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("validated.tsv", 'client_id\tpath\tsentence\nann\ta.mp3\t"Unpaired\nbob\tb.mp3\tFine\n'),
        ("m.csv", '\ufeffPath,Speaker,text\r\nclips/a.mp3,ann,"x,\r\ny"\r\n,,\r\n"clips/b.mp3", bob ,z'),
        ("m.csv", "My corpus\n\nspeaker;path\nann;clips/a.mp3\nbob;clips/b.mp3\n"),
    ],
)
def test_manifests(tmp_path, name, text):
    (touch(tmp_path, "clips/a.mp3", "clips/b.mp3") / name).write_bytes(text.encode())
    corpus = read_corpus(tmp_path / name)
    assert corpus.utt2spk == {"ann-a": "ann", "bob-b": "bob"}
    assert corpus.wav["bob-b"] == str(tmp_path / "clips/b.mp3")


def test_a_manifest_with_times_and_its_faults(tmp_path):
    (path := tmp_path / "m.csv").write_text("path,speaker,start,end\n/a.wav,x,0,1.5\n/a.wav,y,2,3\n")
    assert list(read_corpus(path).segments.values()) == [Segment("x-a-0", 0, 1.5), Segment("x-a-0", 2, 3)]
    for text, message in {
        "a,b\n1,2": "'path' column",
        "path,speaker\na.wav,": "line 2: the speaker is empty",
        "path\nrm x |": r"closing '\|'",
        "path\na.wav\na.wav": "duplicate",
    }.items():
        path.write_text(text)
        with pytest.raises(VoxstageError, match=message):
            read_corpus(path)


@pytest.mark.parametrize("text", ["1 0 target\n1 b nontarget", "1 1 0\r\n0 1 b\r\n", "1\t0\tTARGET\n\n1 b imp\n"])
def test_trial_forms(tmp_path, text):
    (tmp_path / "t").write_text(text)
    trials = read_trials(tmp_path / "t")
    assert (trials.enrol, trials.test, trials.pairs.tolist(), trials.is_target.tolist()) == (
        ["1"],
        ["0", "b"],
        [[0, 0], [0, 1]],
        [True, False],
    )


def test_trial_names_and_limits(tmp_path, monkeypatch):
    names = Names({"s-v-1", "u", "w"}, {"u": "/d/t/v/1.wav", "w": "/d/r/v/1.wav"})
    assert [names.find(name) for name in ("s/v/1.wav", "t\\v\\1.wav", "u", "x/v/1.wav")] == ["s-v-1", "u", "u", None]
    with pytest.raises(VoxstageError, match="fits both"):
        names.find("v/1.wav")
    monkeypatch.setattr("voxstage.corpus.trials.MAX_TRIALS", 2)
    for text, message in {"a b\nc d target": "line 2", "a b\n" * 3: "limit of 2"}.items():
        (tmp_path / "t").write_text(text)
        with pytest.raises(VoxstageError, match=message):
            read_trials(tmp_path / "t")


def test_rttm(tmp_path):
    turns = {"r": [Turn(0.5, 2.0, "Zoë"), Turn(2.0, 2.25, "b")]}
    write_rttm(tmp_path / "r", turns)
    (tmp_path / "r").write_bytes(
        b"\xef\xbb\xbf;; note\r\nSPKR-INFO r 1\r\n" + (tmp_path / "r").read_bytes().replace(b" ", b"\t")
    )
    assert read_rttm(tmp_path / "r") == turns
    (tmp_path / "r").write_text("SPEAKER r 1 0 1 <NA> <NA> Ann Lee <NA>\n")
    with pytest.raises(VoxstageError, match="line 1"):
        read_rttm(tmp_path / "r")


WORDS = [
    "SPEAKER",
    "a",
    "1",
    "0",
    "-1",
    "2.5",
    "nan",
    "<NA>",
    "target",
    "path",
    "speaker",
    "start",
    "end",
    '"',
    "é",
    "²",
    "|",
    "",
]


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=10), max_size=4), st.sampled_from([" ", ",", "\t"]))
def test_any_text_is_parsed_or_refused(tmp_path_factory, rows, gap):
    text = "\n".join(map(gap.join, rows))
    folder = data_dir(tmp_path_factory.getbasetemp() / "any", wav_scp=["a /a.wav"], segments=[text])
    (folder / "m.csv").write_text(text)
    for read in (read_trials, read_rttm, read_uem, read_regions, read_corpus, lambda path: read_corpus(path.parent)):
        with suppress(VoxstageError):
            assert read(folder / "m.csv") is not None


def test_validate_and_fix(tmp_path):
    tables = {
        "wav_scp": ["c c.wav", "a a.wav", "b b.wav", "a again.wav"],
        "utt2spk": ["a s", "b s", "c t"],
        "vad_scp": ["a v:1", "b v:2"],
        "spk2gender": ["s m", "t f"],
    }
    data = data_dir(tmp_path, **tables)
    assert "duplicate" in run("utils/validate_data_dir.sh", "--no-feats", data, status=1).text
    for _ in range(2):
        run("utils/fix_data_dir.sh", data)
    run("utils/validate_data_dir.sh", "--no-text", data)
    assert (table(data / "wav.scp"), table(data / "spk2utt"), table(data / "spk2gender")) == (
        {"a": "a.wav", "b": "b.wav"},
        {"s": "a b"},
        {"s": "m"},
    )
    assert "again.wav" in (data / ".backup/wav.scp").read_text()


def test_split_subset_and_combine(tmp_path):
    run("local/prepare_data.sh", synthetic_folder(tmp_path / "audio"), data := tmp_path / "data")
    run("utils/split_data.sh", data, 3)
    assert [set(table(data / f"split3/{n}/spk2utt")) for n in (1, 2, 3)] == [{"s0"}, {"s1"}, {"s2"}]
    assert "--per-utt" in run("utils/split_data.sh", data, 4, status=1).text
    run("utils/combine_data.sh", tmp_path / "all", *data.glob("split3/*"))
    assert table(tmp_path / "all/wav.scp") == table(data / "wav.scp")
    run("utils/subset_data_dir.sh", "--per-spk", data, 1, tmp_path / "few")
    assert list(table(tmp_path / "few/utt2spk")) == ["s0-0", "s1-0", "s2-0"]

    uneven = data_dir(
        tmp_path / "uneven", wav_scp=["r /r.wav"], segments=["a r 0 30", "b r 30 40", "c r 40 50", "d r 50 60"]
    )
    run("utils/split_data.sh", "--per-utt", uneven, 2)
    assert list(table(uneven / "split2utt/2/segments")) == ["b", "c", "d"]
    clash = data_dir(tmp_path / "clash", wav_scp=["s0-0 /other.wav"], utt2spk=["s0-0 s0"])
    assert "disagree" in run("utils/combine_data.sh", tmp_path / "both", data, clash, status=1).text
