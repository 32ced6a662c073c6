"""Other toolkits' manifests, against the toolkits where they can be installed."""

import gzip
import json

import numpy as np
import pytest

from tests.support import run, table, touch, write_audio
from voxstage.corpus.audio import AudioReader
from voxstage.corpus.datadir import Segment
from voxstage.corpus.sources import read_corpus, read_listing
from voxstage.errors import VoxstageError

RATE = 8000  # not the usual one, which a span in samples must not assume
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (4 * RATE, 2)).astype(np.float32)
LEFT, RIGHT = NOISE.T
SPAN = slice(RATE, 5 * RATE // 2)


@pytest.fixture
def folder(tmp_path):
    for name, samples in {"a": LEFT, "b": RIGHT, "both": NOISE}.items():
        write_audio(tmp_path / f"wav/{name}.wav", samples, RATE, subtype="FLOAT")
    return tmp_path


def heard(corpus):
    with AudioReader() as reader:
        return {utt: reader.read(audio, RATE)[0] for utt, audio in corpus.audio()}


def assert_same_audio(corpus, wanted):
    found = heard(corpus)
    assert found.keys() == wanted.keys()
    for utt, samples in wanted.items():
        np.testing.assert_array_equal(found[utt], np.ravel(samples), utt)


def manifest(folder, text, name="m.csv"):
    (folder / name).write_text(text)
    return read_corpus(folder / name)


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


@pytest.mark.parametrize(
    ("columns", "cells", "wanted"),
    [
        ("offset,duration", "1,1.5", LEFT[SPAN]),
        ("start_time,end_time", "1.0,2.5", LEFT[SPAN]),
        ("startTime,endTime", "1,2.5", LEFT[SPAN]),
        ("Start (ms),End (ms)", "1000,2500", LEFT[SPAN]),
        ("start_sample,end_sample", "8000,20000", LEFT[SPAN]),
        ("begin,stop,dur", "1,2.5,4", LEFT[SPAN]),
        ("end", "2.5", LEFT[: SPAN.stop]),
        ("offset", "1", LEFT[SPAN.start :]),
        ("duration", "2.5", LEFT[: SPAN.stop]),
        ("channel", "1", RIGHT),
        ("channel,start,end", "B,1,2.5", RIGHT[SPAN]),
        ("channel", "mix", NOISE.mean(1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_columns_that_select_audio_are_used(folder, columns, cells, wanted):
    corpus = manifest(folder, f"audio_filepath,speaker,{columns}\nwav/both.wav,ann,{cells}\n")
    (samples,) = heard(corpus).values()
    np.testing.assert_array_equal(samples, wanted)
    assert list(corpus.utt2spk.values()) == ["ann"]


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("start_frame,end_frame", "100,250", "start_frame .* may say which audio"),
        ("from,to", "0:01,0:02", "from .* may say which audio"),
        ("speech_segments", '"[[1, 2]]"', "may say which audio"),
        ("track", "2", "may say which audio"),
        ("start,offset", "1,2", "both start and offset"),
        ("start_ms,end", "1000,2", "names its unit"),
        ("start,end", "1,", "line 2: the end is empty"),
        ("start,end", "0:01,0:02", "such as 1.25"),
        ("channel", "telephone", "rename the column"),
        ("duration", "2", "the file lasts 4.00 s"),
        ("audio", "wav/b.wav", "different files"),
        ("start,start", "1,2", "two columns named start"),
    ],
)
def test_or_else_they_are_refused(folder, columns, cells, message):
    with pytest.raises(VoxstageError, match=message):
        manifest(folder, f"path,{columns}\nwav/a.wav,{cells}\n")


def test_speechbrains_manifests_give_what_it_reads(folder):
    from speechbrain.dataio.dataio import load_data_csv, load_data_json, read_audio

    spans = {"x--1": ("a", 8000, 20000), "y--1": ("b", 4000, 99000), "y--2": ("b", 4001, 4001)}
    rows = [f"{utt},4.0,$root/wav/{name}.wav,{start},{stop},{utt[0]}\n" for utt, (name, start, stop) in spans.items()]
    corpus = manifest(folder, "ID,duration,wav,start,stop,spk_id\n" + "".join(rows))
    wanted = {
        utt: read_audio({"file": row["wav"], "start": int(row["start"]), "stop": int(row["stop"])})
        for utt, row in load_data_csv(folder / "m.csv", {"root": folder}).items()
    }
    assert_same_audio(corpus, wanted)
    assert corpus.utt2spk == {"x--1": "x", "y--1": "y", "y--2": "y"}

    items = {
        utt: {"wav": {"file": f"{{root}}/wav/{name}.wav", "start": start, "stop": stop}, "spk_id": utt[0]}
        for utt, (name, start, stop) in spans.items()
    }
    items["z"] = {"wav": "{root}/wav/a.wav", "length": 4.0, "spk_id": "z"}
    for indent in (None, 2):
        corpus = manifest(folder, json.dumps(items, indent=indent), "m.json")
        loaded = load_data_json(folder / "m.json", {"root": str(folder)})
        assert_same_audio(corpus, {utt: read_audio(item["wav"]) for utt, item in loaded.items()})
    with pytest.raises(VoxstageError, match=r"in place of \$root"):
        manifest(folder, "ID,wav\nu,$root/elsewhere/a.wav\n")


@pytest.mark.parametrize("header", ["ID,dur,path,start,stop,spk", "ID,duration,wav,start,stop,spk_id"])
def test_start_and_stop_in_seconds(folder, header):
    corpus = manifest(folder, f"{header}\nu_1,4.0,wav/a.wav,1,3,x\nu_2,4.0,wav/b.wav,0,4,y\n")
    assert_same_audio(corpus, {"u_1": LEFT[RATE : 3 * RATE], "u_2": RIGHT})


def json_lines(*items):
    return "".join(json.dumps(item) + "\n" for item in items)


def test_nemo_and_wespeaker(folder):
    nemo = json_lines(
        {"audio_filepath": "wav/a.wav", "offset": 1, "duration": 1.5, "label": 7},
        {"audio_filepath": "wav/b.wav", "offset": 0, "duration": None, "label": "bob", "text": "-"},
    )
    corpus = manifest(folder, "\ufeff" + nemo.replace("\n", "\r\n\r\n"), "m.json")
    assert_same_audio(corpus, {"7-a-1": LEFT[SPAN], "bob-b-0": RIGHT})
    assert corpus.utt2spk == {"7-a-1": "7", "bob-b-0": "bob"}
    assert set(read_corpus(folder / "m.json", languages=True).utt2lang.values()) == {"7", "bob"}
    (folder / "m.jsonl.gz").write_bytes(gzip.compress(nemo.encode()))
    assert read_listing(folder / "m.jsonl.gz").segments == corpus.segments

    wespeaker = json_lines(
        {"key": "x/a.wav", "spk": "x", "wav": "wav/a.wav", "vad": [["1.0", "2.5"]]},
        {"key": "y/b.wav", "spk": "y", "wav": "wav/b.wav"},
    )
    assert_same_audio(manifest(folder, wespeaker, "raw.list"), {"x/a.wav": LEFT[SPAN], "y/b.wav": RIGHT})
    for text, message in {
        json_lines({"key": "u", "wav": "wav/a.wav", "vad": [[0, 1], [2, 3]]}): "line 1: its vad has 2 spans",
        json_lines({"key": "u", "wav": f"touch {folder}/hit |"}): "only a wav.scp may run commands",
        json_lines({"audio_filepath": ["wav/a.wav", "wav/b.wav"]}): "must be one value",
        json_lines({"audio_filepath": "s3://bucket/a.wav"}): "is an address",
        nemo + '{"audio_filepath": ': "line 3: it is not valid JSON",
    }.items():
        with pytest.raises(VoxstageError, match=message):
            manifest(folder, text, "m.json")


def test_unused_columns_are_named_once_and_kept(folder):
    (folder / "m.tsv").write_text(
        "id\tpath\tAccent\tdur\tsegment\n1\twav/a.wav\tnorth east\t4\tBenchmark\n1\twav/b.wav\t\t4\t\n"
    )
    text = run("local/prepare_data.sh", folder / "m.tsv", folder / "data").text
    assert text.count("kept as labels: id, accent, dur, segment") == 1
    assert table(folder / "data/utt2accent") == {"a": "north east"}
    assert not (folder / "data/utt2dur").exists()  # that one is Kaldi's
    assert read_corpus(folder / "data", labels=True).labels == read_corpus(folder / "m.tsv").labels


@pytest.fixture
def lhotse_sets(folder):
    from lhotse import AudioSource, Recording, RecordingSet, SupervisionSegment, SupervisionSet

    files = [AudioSource("file", [channel], str(folder / f"wav/{name}.wav")) for channel, name in ((3, "a"), (5, "b"))]
    recordings = [Recording.from_file(folder / f"wav/{name}.wav") for name in ("a", "both")]
    recordings.append(Recording("apart", files, RATE, len(NOISE), 4.0))
    places = [("a", 0, 4, 0), ("both", 0.25, 1, 0), ("both", 1.5, 2.125, 1), ("apart", 1, 2, 5)]
    supervisions = [
        SupervisionSegment(f"u{n}", *place, speaker=f"s{n % 2}", language="de", gender="f", custom={"room": n})
        for n, place in enumerate(places)
    ]
    return RecordingSet.from_recordings(recordings), SupervisionSet.from_segments(supervisions)


@pytest.mark.parametrize("suffix", ["jsonl.gz", "json"])
def test_lhotses_manifests_give_what_it_loads(folder, lhotse_sets, suffix):
    from lhotse import CutSet

    recordings, supervisions = lhotse_sets
    recordings.to_file(folder / f"x_recordings_dev.{suffix}")
    supervisions.to_file(folder / f"x_supervisions_dev.{suffix}")
    wanted = {
        part.id: recordings[part.recording_id].load_audio(part.channel, part.start, part.duration)
        for part in supervisions
    }
    for source in (folder / f"x_supervisions_dev.{suffix}", folder):
        corpus = read_corpus(source, languages=True)
        assert_same_audio(corpus, wanted)
        assert corpus.utt2spk == {part.id: part.speaker for part in supervisions}
        assert set(corpus.utt2lang.values()) == {"de"}
        assert corpus.labels["utt2room"]["u2"] == "2"

    cuts = CutSet.from_manifests(recordings, supervisions)
    trimmed = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    windows = trimmed.cut_into_windows(0.75).to_eager()
    for cut_set in (trimmed, windows):
        cut_set.to_file(folder / f"cuts.{suffix}")
        corpus = read_corpus(folder / f"cuts.{suffix}")
        assert_same_audio(corpus, {cut.id: cut.load_audio() for cut in cut_set})
        assert corpus.utt2spk == {cut.id: cut.supervisions[0].speaker for cut in cut_set}
    cuts.filter(lambda cut: len(cut.supervisions) > 1).to_file(folder / f"cuts.{suffix}")
    assert_same_audio(read_corpus(folder / f"cuts.{suffix}"), {utt: wanted[utt] for utt in ("u1", "u2")})
    recordings.filter(lambda recording: recording.id == "a").to_file(folder / f"one.{suffix}")
    assert_same_audio(read_corpus(folder / f"one.{suffix}"), {"a": recordings["a"].load_audio()})


def test_what_lhotse_would_have_to_make_is_refused(folder, lhotse_sets):
    from lhotse import AudioSource, CutSet, Recording, RecordingSet

    recordings, supervisions = lhotse_sets
    cut = recordings["a"].to_cut()
    command = Recording("r", [AudioSource("command", [0], f"touch {folder}/hit")], RATE, RATE, 1.0)
    for items, message in (
        (CutSet([cut.pad(5)]), "MixedCut"),
        (CutSet([cut.perturb_speed(1.1)]), "changed by Speed"),
        (RecordingSet([command]), "only a wav.scp may run commands"),
        (recordings, r"channels \[3, 5\]"),
        (supervisions, "name no audio"),
    ):
        items.to_file(folder / "m.jsonl")
        with pytest.raises(VoxstageError, match=message):
            read_corpus(folder / "m.jsonl")


def test_an_audiofolder(tmp_path, capsys):
    touch(tmp_path, "train/1.wav", "train/2.wav", "train/unlisted.wav", "test/1.wav", "1.wav")
    (tmp_path / "train/metadata.csv").write_text("file_name,speaker_id\n1.wav,ann\n2.wav,bob\n")
    (tmp_path / "test/metadata.jsonl").write_text(json_lines({"file_name": "1.wav", "speaker_id": "bob"}))
    corpus = read_corpus(tmp_path)
    assert {corpus.wav[utt]: speaker for utt, speaker in corpus.utt2spk.items()} == {
        f"{tmp_path}/train/1.wav": "ann",
        f"{tmp_path}/train/2.wav": "bob",
        f"{tmp_path}/test/1.wav": "bob",
    }
    assert corpus.labels["utt2split"] == {"ann-1": "train", "bob-2": "train", "bob-1": "test"}
    assert "2 left out" in capsys.readouterr().err
    assert read_corpus(tmp_path / "train").utt2spk == {"ann-1": "ann", "bob-2": "bob"}


def test_metadata_without_speakers_leaves_them_to_the_folders(tmp_path):
    touch(tmp_path, "ann/1.wav", "bob/1.wav")
    for text in ("file_name,text\nann/1.wav,a\nbob/1.wav,b\n", "1|a text of another toolkit\n"):
        (tmp_path / "metadata.csv").write_text(text)
        assert read_corpus(tmp_path).utt2spk == {"ann-1": "ann", "bob-1": "bob"}
