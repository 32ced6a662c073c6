import numpy as np
import pytest

from tests.peers.md_eval import md_eval
from tests.support import run
from voxstage.corpus.rttm import Turn, read_rttm
from voxstage.diarization.error_rate import ChannelReference, diarization_errors, total
from voxstage.diarization.scoring import Scoring


def line(start, end, speaker="<NA>", channel=1, kind="SPEAKER", subtype="<NA>", recording="r"):
    return f"{kind} {recording} {channel} {start:.3f} {end - start:.3f} <NA> {subtype} {speaker} <NA> <NA>\n"


def errors(folder, reference, found, uem=None, **options):
    for name, lines in {"ref": reference, "out": found, "uem": uem or []}.items():
        (folder / name).write_text("".join(lines))
    loaded = Scoring(folder / "ref", folder / "uem" if uem else None, **options).load()
    turns = read_rttm(folder / "out")
    return loaded.measure({name: turns.get(name, []) for name in loaded.recordings}).overall


def random_spans(rng, count):
    return np.sort(rng.uniform(0, 60, 2 * count)).round(3).reshape(-1, 2)


@pytest.mark.parametrize("seed", range(24))
def test_der_equals_md_evals(tmp_path, seed):
    rng = np.random.default_rng(seed)
    reference, found, uem = [], [], []
    for recording, channel in [("r", 1), ("r", 2), ("s", 1)]:
        place = {"channel": channel, "recording": recording}
        for lines in (reference, found):
            for speaker in "abcd"[: rng.integers(1, 5)]:
                lines += [line(*span, speaker, **place) for span in random_spans(rng, 3)]
        reference.append(line(61, 62, "a", **place))  # md-eval ends a zone only at a later turn
        for start in rng.uniform(0, 15, 3) + np.array([0, 20, 40]):
            reference.append(line(start, start + 1, kind="NOSCORE", **place))
            reference.append(line(start + 2, start + 2.3, "a", kind="NON-LEX", subtype="laugh", **place))
            word = start + rng.uniform(1.2, 3)
            reference.append(line(word, word + 0.4, "a", kind="LEXEME", subtype="lex", **place))
        uem += [f"{recording} {channel} {start} {end}\n" for start, end in random_spans(rng, 4)]
    uem.append("silent 1 0 60\n")
    found.append(line(1, 5, "a", recording="silent"))
    collar, skip_overlap, has_uem = 0.25 * (seed % 2), seed % 3 == 0, seed % 4 < 2
    ours = errors(tmp_path, reference, found, uem if has_uem else None, collar=collar, skip_overlap=skip_overlap)
    options = ["-c", collar, *(["-1"] if skip_overlap else []), *(["-u", tmp_path / "uem"] if has_uem else [])]
    assert ours[:4] == pytest.approx(md_eval(tmp_path / "ref", tmp_path / "out", *options), abs=0.006)


@pytest.mark.parametrize(
    ("reference", "found"),
    [
        ([line(0, 10, "a"), line(4, 14, "a")], [line(0, 14, "x")]),
        ([line(0, 14, "a")], [line(0, 10, "x"), line(4, 14, "x")]),
        ([line(0, 9, "a", 1), line(5, 14, "b", 2)], [line(0, 9, "x", 1), line(5, 14, "x", 2)]),
        ([line(0, 9, "a", "A"), line(5, 14, "b", "B")], [line(0, 9, "x", 1), line(5, 14, "y", 2)]),
        ([line(0, 9, "a"), line(5, 14, "b")], [line(0, 9, "x", 1), line(5, 14, "y", 2)]),
        ([line(0, 9, "a", 2)], [line(0, 9, "x", 2), line(5, 14, "y", 1)]),
        ([line(0, 9, "a", 0)], [line(0, 9, "x", 1)]),
        ([line(0, 14, "a"), line(4, 9, kind="NOSCORE")], [line(0, 4, "x"), line(5, 8, "y"), line(9, 14, "x")]),
    ],
)
def test_rttm_as_it_comes_has_no_error(tmp_path, reference, found):
    for uem in (None, ["r NA 0 20\n"]):
        measured = errors(tmp_path, reference, found, uem, collar=0)
        assert measured.speech >= 9
        assert measured.rates()["der"] == measured.rates()["jer"] == 0


def test_jer_equals_pyannotes(shared):
    from pyannote.core import Annotation, Segment, Timeline
    from pyannote.metrics.diarization import JaccardErrorRate

    def annotation(turns):
        result = Annotation()
        for track, turn in enumerate(turns):
            result[Segment(turn.start, turn.end), track] = turn.speaker
        return result

    metric, ours = JaccardErrorRate(), []
    for turns in read_rttm(shared / "conversations/reference.rttm").values():
        found = [Turn(turn.start + 0.1, turn.end + 0.15, turn.speaker.lower()) for turn in turns[1:]]
        metric(annotation(turns), annotation(found), uem=Timeline([Segment(0, 200)]))
        ours.append(diarization_errors(ChannelReference(turns, uem=[(0, 200)]), found, 0.25, skip_overlap=True))
    assert 0.1 < total(ours).rates()["jer"] == pytest.approx(abs(metric))


def test_the_step_names_what_it_does_not_score(tmp_path):
    errors(tmp_path, [line(0, 9, "a", 0), line(5, 14, "b", 1)], [line(0, 9, "x", 1), line(5, 14, "y", 2)])
    text = run("steps/score_rttm.sh", "--reference", tmp_path / "ref", tmp_path / "out").text
    assert "differ in r (0 1 against 1 2)" in text
    assert "JER" in text


def test_a_reference_without_speech_gives_no_perfect_score(tmp_path):
    assert errors(tmp_path, [], [line(0, 9, "x")], ["r 1 0 20\n"]).rates()["der"] == 1
