"""The scripts that copy and measure data directories."""

import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile

from tests.support import contents, data_dir, run, table, write_audio
from voxstage.corpus.audio import AudioReader
from voxstage.corpus.datadir import read_data_dir
from voxstage.corpus.editing import validate
from voxstage.corpus.mixes import Mix
from voxstage.corpus.synthetic import RATE, utterance

pytestmark = pytest.mark.slow


@pytest.fixture
def whole(tmp_path):
    """Recordings of 2.5 and 1 s, one of them from a pipe."""
    first = write_audio(tmp_path / "a 1.wav", np.resize(utterance(0, 0), 5 * RATE // 2))
    second = write_audio(tmp_path / "b.wav", utterance(1, 0)[:RATE])
    return data_dir(
        tmp_path / "whole",
        wav_scp=[f"a-1 {first}", f"b-1 cat {second} |"],
        utt2spk=["a-1 a", "b-1 b"],
        utt2lang=["a-1 dutch", "b-1 polish"],
        spk2gender=["a f", "b m"],
        text=["a-1 een", "b-1 dwa"],
    )


@pytest.fixture
def segmented(whole, tmp_path):
    folder = data_dir(
        tmp_path / "segmented", segments=["a-x a-1 0.45 1.8", "b-x b-1 0.5 -1"], utt2spk=["a-x a", "b-x b"]
    )
    shutil.copy(whole / "wav.scp", folder)
    return folder


def seconds(data):
    validate(data)
    with AudioReader() as reader:
        return {utt: reader.seconds(audio) for utt, audio in read_data_dir(data).audio()}


def numbers(path):
    return {name: float(value) for name, value in table(path).items()}


def mixes(data):
    return {name: Mix.parse(entry[:-2]) for name, entry in table(data / "wav.scp").items()}


def test_a_copy_under_other_ids_and_the_union_with_further_files(whole, segmented, tmp_path):
    data_dir(whole, trials=["b a-1 nontarget"], stm=["as it is"])
    copy, both = tmp_path / "copy", tmp_path / "both"
    affixes = "--utt-suffix", "-reverb", "--utt-prefix", "x", "--spk-prefix", "x"
    run("utils/copy_data_dir.sh", *affixes, "--extra-files", "trials", whole, copy)
    assert seconds(copy) == {"xa-1-reverb": 2.5, "xb-1-reverb": 1}
    assert table(copy / "spk2gender") == {"xa": "f", "xb": "m"}
    assert table(copy / "utt2uniq") == {"xa-1-reverb": "a-1", "xb-1-reverb": "b-1"}
    assert (copy / "stm").read_text() == "as it is\n"
    data_dir(copy, trials=["a xa-1-reverb target"])
    run("utils/combine_data.sh", "--extra-files", "trials utt2num_frames", "--skip-fix", "true", both, whole, copy)
    assert (both / "trials").read_text() == "a xa-1-reverb target\nb a-1 nontarget\n"

    run("utils/copy_data_dir.sh", "--utt-suffix", "-2", segmented, copy)
    assert table(copy / "segments") == {"a-x-2": "a-1 0.45 1.8", "b-x-2": "b-1 0.5 -1"}
    assert not (copy / "text").exists()
    assert "xa-1-reverb" in table(copy / ".backup/1/text")


def test_lengths_are_measured_from_segments_audio_or_features(whole, segmented, tmp_path):
    run("utils/data/get_utt2dur.sh", "--nj", 4, "--read-entire-file", "true", segmented)
    assert numbers(segmented / "utt2dur") == {"a-x": 1.35, "b-x": 0.5}
    run("utils/data/get_reco2dur.sh", segmented)
    assert numbers(segmented / "reco2dur") == {"a-1": 2.5, "b-1": 1}

    run("utils/perturb_data_dir_speed.sh", 0.8, whole, slow := tmp_path / "slow")
    run("steps/make_mfcc.sh", "--compress", "true", "--write-utt2dur", "true", "--nj", 1, slow)
    assert numbers(slow / "utt2dur") == pytest.approx({"sp0.8-a-1": 3.125, "sp0.8-b-1": 1.25}, abs=0.0051)
    frames = numbers(slow / "utt2num_frames")
    for name in ("wav.scp", "utt2dur", "utt2num_frames"):
        (slow / name).unlink()
    run("utils/data/get_utt2dur.sh", slow)
    run("utils/data/get_utt2num_frames.sh", "--nj", 40, "--cmd", "run.pl", slow)
    assert numbers(slow / "utt2num_frames") == frames
    assert numbers(slow / "utt2dur") == {utt: count / 100 for utt, count in frames.items()}

    (tmp_path / "b.wav").unlink()
    assert "b-1: cat" in run("utils/data/get_utt2dur.sh", whole, status=1).text
    assert not (whole / "utt2dur").exists()


def test_features_keep_the_listed_lengths_that_fit_and_back_up_the_others(whole):
    data_dir(whole, utt2dur=["b-1 1.003"])
    run("steps/make_mfcc.sh", "--nj", 1, whole)
    assert numbers(whole / "utt2dur") == {"a-1": 2.5, "b-1": 1.003}
    assert not (whole / ".backup").exists()

    data_dir(whole, utt2dur=["a-1 7", "b-1 1.003"])
    assert ".backup" in run("steps/make_mfcc.sh", "--nj", 1, whole).text
    assert numbers(whole / "utt2dur") == {"a-1": 2.5, "b-1": 1.003}
    assert numbers(whole / ".backup/utt2dur") == {"a-1": 7, "b-1": 1.003}

    (whole / "utt2dur").unlink()
    run("steps/make_mfcc.sh", "--nj", 1, whole)
    assert numbers(whole / "utt2dur") == pytest.approx({"a-1": 2.5, "b-1": 1}, abs=0.0051)


def test_many_pipes_are_measured_in_jobs(whole, tmp_path):
    data = data_dir(tmp_path / "many", wav_scp=[f"u{number} cat {tmp_path}/b.wav |" for number in range(60)])
    run("utils/data/get_utt2dur.sh", "--nj", 2, data)
    assert list(numbers(data / "utt2dur").values()) == [1] * 60
    assert (data / "log/get_utt2dur.2.log").exists()


def test_features_are_not_made_without_the_warps_that_the_data_asks_for(whole):
    assert "VTLN" in run("steps/make_mfcc.sh", data_dir(whole, utt2warp=["a-1 0.9", "b-1 1"]), status=1).text


def test_three_speeds_scale_the_segments_and_are_new_speakers(segmented, tmp_path):
    data_dir(segmented, utt2dur=["a-x 1.35", "b-x 0.5"])
    run("utils/data/perturb_data_dir_speed_3way.sh", segmented, copy := tmp_path / "copy")
    assert table(copy / "segments")["sp0.9-a-x"] == "sp0.9-a-1 0.5 2.0"
    assert list(table(copy / "spk2utt")) == ["a", "b", "sp0.9-a", "sp0.9-b", "sp1.1-a", "sp1.1-b"]
    assert seconds(copy) == pytest.approx(numbers(copy / "utt2dur"), abs=1e-3)


def test_long_utterances_are_cut_into_equal_pieces(whole, segmented, tmp_path):
    run("local/split_long_utts.sh", "--max-utt-len", 1, whole, pieces := tmp_path / "pieces")
    assert seconds(pieces) == pytest.approx({"a-1-1": 5 / 6, "a-1-2": 5 / 6, "a-1-3": 5 / 6, "b-1-1": 1}, abs=1e-3)
    assert list(table(pieces / "utt2lang").values()) == ["dutch"] * 3 + ["polish"]
    assert not (pieces / "text").exists()
    run("local/split_long_utts.sh", "--max-utt-len", 0.135, segmented, pieces)
    assert table(pieces / "segments")["a-x-01"] == "a-1 0.45 0.585"
    assert table(pieces / "segments")["a-x-10"] == "a-1 1.665 1.8"


def test_noises_are_drawn_as_asked_and_a_recording_keeps_its_draw(whole, segmented, tmp_path):
    rng = np.random.default_rng(0)
    for name in ("music/m/sung", "music/m/played", "speech/s/talk", "noise/n/bang", "noise/n/hiss"):
        write_audio(tmp_path / f"musan/{name}.wav", rng.normal(0, 0.1, 4000), 8000)
    (tmp_path / "musan/music/m/ANNOTATIONS").write_text("sung pop Y Ann\nplayed jazz N Bob\n")
    run("steps/data/make_musan.sh", "--sampling-rate", 16000, "--use-vocals", "false", tmp_path / "musan", tmp_path)
    assert numbers(tmp_path / "musan_music/reco2dur") == {"played": 0.5}

    before = contents(segmented)
    script, copy = "steps/data/augment_data_dir.py", tmp_path / "copy"
    events = "--fg-noise-dir", tmp_path / "musan_noise", "--fg-interval", 1, "--fg-snrs", "-5:0"
    babble = "--bg-noise-dir", tmp_path / "musan/speech", "--num-bg-noises", "3:4", "--bg-snrs", "13"
    run(script, "--utt-suffix", "noise", *events, *babble, segmented, copy)
    assert seconds(copy) == {"a-x-noise": 1.35, "b-x-noise": 0.5}
    assert table(copy / "utt2spk") == {"a-x-noise": "a", "b-x-noise": "b"}
    assert contents(segmented) == before
    drawn = mixes(copy)
    assert [noise.start for noise in drawn["a-1-noise"].noises] in ([None] * 3 + [0, 1.5], [None] * 4 + [0, 1.5])
    assert {noise.snr for mix in drawn.values() for noise in mix.noises} <= {13, -5, 0}

    alone = data_dir(tmp_path / "alone", wav_scp=[f"b-1 {table(whole / 'wav.scp')['b-1']}"])
    run(script, "--utt-prefix", "n", "--modify-spk-id", "true", *events, *babble, alone, copy)
    assert mixes(copy) == {"n-b-1": drawn["b-1-noise"]}
    assert table(copy / "utt2spk") == {"n-b-1": "n-b-1"}


def test_rooms_are_drawn_by_their_weights_with_their_own_noises(tmp_path):
    for name in ("small", "large", "hum", "bang"):
        write_audio(tmp_path / f"{name}.wav", np.random.default_rng(0).normal(0, 0.1, 800))
        (tmp_path / f"{name}_list").write_text(f"--rir-id 1 --room-id {name} {name}.wav\r\n")
    data_dir(
        tmp_path,
        noises=[
            "--noise-id 1 --noise-type isotropic --room-linkage small hum.wav",
            "--noise-id 2 --noise-type point-source --bg-fg-type foreground bang.wav",
        ],
    )
    speech = write_audio(tmp_path / "speech.wav", utterance(0, 0))
    data = data_dir(tmp_path / "data", wav_scp=[f"u{number} {speech}" for number in range(100)])
    script, copy = "steps/data/reverberate_data_dir.py", tmp_path / "copy"
    sets = "--rir-set-parameters", "0.8, small_list", "--rir-set-parameters", "large_list"
    more = "--noise-set-parameters", "noises", "--max-noises-per-minute", 60, "--include-original-data", "true"
    run(script, *sets, *more, "--num-replications", 2, data, copy, cwd=tmp_path)
    drawn = mixes(copy)
    assert len(drawn) == 300
    assert table(copy / "wav.scp")["rvb0-u7"] == str(speech)
    assert table(copy / "utt2uniq")["rvb2-u7"] == "u7"
    assert 140 < Counter(mix.rir for mix in drawn.values() if mix)[str(tmp_path / "small.wav")] < 180
    for mix in filter(None, drawn.values()):
        assert (mix.noises[0].entry == str(tmp_path / "hum.wav")) == mix.rir.endswith("small.wav")
        assert mix.noises[-1].entry == Mix(str(tmp_path / "bang.wav"), rir=mix.rir).entry
    assert seconds(copy)["rvb1-u0"] == soundfile.info(speech).duration

    (tmp_path / "large_list").write_text('--rir-id 1 --room-id large "touch x |"\n')
    assert "large_list, line 1: only wav.scp" in run(script, *sets, data, copy, cwd=tmp_path, status=1).text
