import json
import stat

import numpy as np
import pytest
import soundfile

import voxstage
from tests.peers.conversations import CLEAN, assemble, played_again, speaker_counts, with_guest
from tests.peers.md_eval import md_eval
from tests.support import computed, data_dir, recipe, run, table, write_audio
from voxstage.corpus.rttm import read_rttm
from voxstage.diarization.error_rate import ChannelReference, diarization_errors
from voxstage.diarization.spans import duration, intersection, merge, overlaps


@pytest.fixture(scope="module")
def talks(shared, tmp_path_factory):
    """Two conversations of the same three people."""
    people = tmp_path_factory.mktemp("people")
    for person in sorted(shared.glob("speechocean/eval/*"))[:3]:
        (people / person.name).symlink_to(person)
    return assemble(people, tmp_path_factory.mktemp("talks"), 2, 45, 3, *CLEAN)


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def test_silence_a_second_and_one_speaker(shared, campplus, segmentation, tmp_path):
    samples = soundfile.read(shared / "conversations/abjxc.flac")[0]
    clips = {
        "zeros": np.zeros(160000),
        "empty": [],
        "blip": samples[:100],
        "second": samples[16000:32000],
        "one": samples[:240000],
    }
    files = [write_audio(tmp_path / f"{name}.wav", np.array(clip)) for name, clip in clips.items()]
    words = "--extractor", campplus, "--out", tmp_path / "out.rttm", "--nj", 1
    for detector in ("auto", "silero", "energy"):
        run("voxstage", "diarize", *files, *words, "--speech", detector)
        assert speaker_counts(tmp_path / "out.rttm") == {"second": 1, "one": 1}
    run("voxstage", "diarize", files[0], *words)
    assert not (tmp_path / "out.rttm").read_text()


@pytest.mark.slow
def test_the_step_scores_resumes_and_feeds_the_recipe(talks, campplus, segmentation, tmp_path):
    out = tmp_path / "out"
    words = "steps/diarize.sh", "--reference", talks / "reference.rttm", campplus, talks / "audio", out
    assert "collar 0.25 s" in run(*words).stdout
    assert list(speaker_counts(out / "rttm").values()) == [3, 3]
    assert results_in(out)["confusion"] < 0.03
    assert (out / "report.html").read_text().count("<svg") == 2
    assert computed(result := run(*words, "--nj", 1), "diarize") == 0
    assert run("steps/score_rttm.sh", *words[1:3], out / "rttm").text == result.stdout
    recipe(tmp_path, out / "data")
    assert results_in(tmp_path / "exp/t")["held_out"] is False
    assert len(table(tmp_path / "exp/t/num_utts.ark")) == 6
    before = (out / "rttm").read_text()
    for options in (("--threshold", 0.5), ("--method", "spectral"), ("--bridge", 0), ("--num-speakers", 3)):
        result = run(*words, *options)
        assert (computed(result, "segment"), computed(result, "diarize")) == (0, 2)
    assert (out / "rttm").read_text() == before
    assert computed(run(*words, "--window", 2, "--shift", 1), "segment") == 2
    assert results_in(out)["confusion"] < 0.05
    run(*words, "--speech", "silero")
    assert results_in(out)["confusion"] < 0.02


@pytest.mark.slow
def test_the_command_keeps_its_vectors_to_itself_and_for_the_next_run(talks, segmentation, tmp_path):
    words = "voxstage", "diarize", *talks.glob("audio/*"), "--extractor", "mfcc-stats", "--out"
    run(*words, tmp_path / "a.rttm")
    cache = tmp_path / "a.rttm.cache"
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert computed(run(*words, tmp_path / "a.rttm", "--num-speakers", 2), "segment") == 0
    assert computed(run(*words, tmp_path / "b.rttm", "--num-speakers", 4, "--cache", cache), "segment") == 0
    assert [list(speaker_counts(tmp_path / name).values()) for name in ("a.rttm", "b.rttm")] == [[2, 2], [4, 4]]
    assert "not a cache" in run(*words, tmp_path / "a.rttm", "--cache", talks, status=1).text
    run("voxstage", "clean", cache)
    assert computed(run(*words, tmp_path / "a.rttm", "--num-speakers", 5), "segment") == 2


@pytest.mark.slow
def test_real_meetings(shared, campplus, segmentation, tmp_path):
    """Overlap is heard, and two men who share a room and interrupt each other are two."""
    files = [
        shared / name for name in ("meetings/dev00.flac", "meetings/dev01.flac", "conversations/ES2004a_948s.flac")
    ]
    lines = [line for path in shared.glob("*/reference.rttm") for line in path.read_text().splitlines(keepends=True)]
    (reference := tmp_path / "reference").write_text(
        "".join(line for line in lines if line.split()[1] in {path.stem for path in files})
    )
    words = "--extractor", campplus, "--out", tmp_path / "rttm", "--reference", reference, "--report", tmp_path / "page"
    headline = run("voxstage", "diarize", *files, *words).stdout
    assert speaker_counts(tmp_path / "rttm") == {"ES2004a_948s": 4, "dev00": 2, "dev01": 2}
    speech, *wrong = md_eval(reference, tmp_path / "rttm", "-c", 0.25)
    assert float(headline.split()[1]) == pytest.approx(100 * sum(wrong) / speech, abs=0.02)
    assert sum(wrong) / speech < 0.11
    true, found = (
        overlaps(turn[:2] for turn in read_rttm(path)["ES2004a_948s"]) for path in (reference, tmp_path / "rttm")
    )
    assert duration(span for _, span in intersection(true, found)) > 0.6 * max(duration(true), duration(found))
    assert f"overlap {duration(found):.1f} s" in (tmp_path / "page").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("make", "count"), [(played_again, 3), (with_guest, 5)])
def test_a_passage_played_again_and_a_guest_are_two_people(shared, campplus, segmentation, tmp_path, make, count):
    run(
        "steps/diarize.sh", campplus, make(shared / "chapters/eval", tmp_path / "in", count) / "audio", tmp_path / "out"
    )
    assert list(speaker_counts(tmp_path / "out/rttm").values()) == [2] * count


@pytest.mark.slow
def test_given_segments_counts_and_plda(shared, talks, tmp_path):
    run("steps/extract_embeddings.sh", "mfcc-stats", shared / "speechocean/train", tmp_path / "train")
    run("steps/train_backend.sh", tmp_path / "train", tmp_path / "plda")
    name, turns = min(read_rttm(talks / "reference.rttm").items())
    segments = [f"u{index} {name} {turn.start} {turn.end}" for index, turn in enumerate(turns)]
    tables = {"wav_scp": [f"{name} {talks}/audio/{name}.wav"], "segments": segments, "reco2num_spk": [f"{name} 3"]}
    options = "--method", "agglomerative", "--backend", tmp_path / "plda", "--reference", talks / "reference.rttm"
    for more in ((), ("--threshold", 0)):
        words = *options, *more, "--collar", 0, "mfcc-stats", data_dir(tmp_path / "d", **tables), tmp_path / "out"
        run("steps/diarize.sh", *words)
        results = results_in(tmp_path / "out")
        assert speaker_counts(tmp_path / "out/rttm") == {name: 3}
        assert results["miss"] + results["false_alarm"] < 1e-3
        assert results["confusion"] < 0.1


def said_by(label, turns):
    return [turn for turn in turns if turn.speaker == label]


@pytest.mark.slow
def test_the_same_label_across_recordings_with_and_without_a_store(
    shared, talks, campplus, segmentation, brief_calibration, tmp_path
):
    words = "voxstage", "diarize", *talks.glob("audio/*"), "--out", tmp_path / "rttm", "--data-out", tmp_path / "turns"
    reference = read_rttm(talks / "reference.rttm")

    def people(label):
        """Who has that label in each recording."""

        def shared_seconds(name, person):
            sides = said_by(person, reference[name]), said_by(label, read_rttm(tmp_path / "rttm")[name])
            return duration(span for _, span in intersection(*(merge(turn[:2] for turn in side) for side in sides)))

        return {
            max({turn.speaker for turn in turns}, key=lambda who: shared_seconds(name, who))
            for name, turns in reference.items()
        }

    assert "3 people" in run(*words, "--extractor", campplus, "--link").text
    labels = set(table(tmp_path / "turns/utt2spk").values())
    assert labels == {"speaker1", "speaker2", "speaker3"}
    assert [len(people(label)) for label in labels] == [1, 1, 1]

    store, known = voxstage.Store(tmp_path / "s", campplus), sorted(shared.glob("speechocean/eval/*"))[1]
    store.enroll("Ann Lee", sorted(known.iterdir())[:4])
    assert "calibrated" in run(*words, "--store", tmp_path / "s", status=1).text
    store.calibrate(shared / "librispeech", far=0.001)
    for link, count in (("false", 5), ("true", 3)):
        run(*words, "--store", tmp_path / "s", "--link", link)
        assert len(set(table(tmp_path / "turns/utt2spk").values())) == count
        for name, turns in read_rttm(tmp_path / "rttm").items():
            own = ChannelReference(said_by(known.name, reference[name]), uem=[(0, 100)])
            assert diarization_errors(own, said_by("Ann_Lee", turns), 0.25, skip_overlap=False).rates()["der"] < 0.2
