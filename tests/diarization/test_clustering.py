"""From vectors to turns, on made-up vectors."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxstage.corpus.rttm import Turn
from voxstage.diarization import linking
from voxstage.diarization.analysis import Analysis, Side
from voxstage.diarization.clustering import Clustering
from voxstage.diarization.diarizer import Diarizer
from voxstage.diarization.embedding import Pieces
from voxstage.diarization.error_rate import ChannelReference, diarization_errors
from voxstage.diarization.reconstruction import Spoken, bridge
from voxstage.diarization.segmentation import Segmentation, frame_at
from voxstage.diarization.spans import duration, merge, overlaps, without
from voxstage.scoring.means import unit_length

DIM, PIECE = 96, 1.5


def made_up(turns, seed=0, offset=0.0, times=1):
    """`turns` holds a speaker and a number of pieces for each. Returns the diarizer and the reference."""
    rng = np.random.default_rng(seed)
    speakers, sizes = np.array(turns).T
    centres = rng.normal(size=(speakers.max() + 1, DIM))
    once = np.repeat(centres[speakers], sizes, axis=0) + 0.9 * rng.normal(size=(sizes.sum(), DIM))
    vectors = np.tile(once, (times, 1)) + 0.05 * rng.normal(size=(times * len(once), DIM)) + offset
    speakers, sizes = np.tile(speakers, times), np.tile(sizes, times)
    windows = np.repeat(np.arange(len(sizes)), sizes)
    starts = 1 + PIECE * np.arange(len(windows)) + 0.5 * windows
    ends = starts[np.cumsum(sizes) - 1] + PIECE
    regions = list(zip((ends - PIECE * sizes).tolist(), ends.tolist(), strict=True))
    zeros = np.zeros(len(windows), int)
    spans = frame_at(np.column_stack([starts, starts + PIECE]))
    pieces = Pieces(zeros, windows, zeros, spans, zeros + PIECE, vectors.astype(np.float32))
    analysis = Analysis(ends[-1], [Side("", Segmentation.one_at_a_time(regions), regions, is_given=True)], pieces)
    reference = [Turn(*region, str(speaker)) for region, speaker in zip(regions, speakers, strict=True)]
    return Diarizer(Analysis.decode(analysis.encode()), 1.0), reference


def random_turns(speakers, count, seed=0):
    rng = np.random.default_rng(seed)
    return [(number % speakers if number < speakers else rng.integers(speakers), 3) for number in range(count)]


def der(reference, found):
    turns = [Turn(turn.start, turn.end, str(turn.speaker)) for turn in found.turns]
    return diarization_errors(ChannelReference(reference), turns, 0, skip_overlap=False).rates()["der"]


@pytest.mark.parametrize("method", ["agglomerative", "spectral"])
@pytest.mark.parametrize(("speakers", "turns"), [(1, 20), (3, 30), (7, 400)])
def test_the_speakers_are_found(method, speakers, turns):
    diarizer, reference = made_up(random_turns(speakers, turns))
    found = diarizer.diarize(Clustering(method=method))
    assert found.speaker_count == speakers
    assert der(reference, found) < 0.01
    assert diarizer.diarize(Clustering(num_speakers=2, method=method)).speaker_count == 2


@pytest.mark.slow
def test_the_speakers_of_twenty_thousand_pieces_are_found():
    diarizer, reference = made_up(random_turns(7, 6667))
    found = diarizer.diarize(Clustering())
    assert found.speaker_count == 7
    assert der(reference, found) < 0.01


@pytest.mark.parametrize("offset", [0, 1, 30])
@pytest.mark.parametrize("speakers", [1, 3])
def test_the_scale_of_the_scores_does_not_matter(speakers, offset):
    """With the greatest offset, all cosines are above 0.99."""
    diarizer, reference = made_up(random_turns(speakers, 20), offset=offset)
    assert der(reference, diarizer.diarize(Clustering())) < 0.01


@pytest.mark.parametrize("times", [4, 30])
def test_audio_that_is_played_again_makes_no_speakers(times):
    assert made_up(random_turns(2, 5), times=times)[0].diarize(Clustering()).speaker_count == 2


def test_one_sentence_in_an_hour_is_found():
    turns = random_turns(3, 800)
    diarizer, reference = made_up([*turns[:500], (3, 2), *turns[500:]])
    found = diarizer.diarize(Clustering())
    assert [turn[:2] for turn in found.turns if turn.speaker == 3] == [reference[500][:2]]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 4)), min_size=1, max_size=12), st.integers(1, 6))
def test_a_given_number_is_met_and_changes_nothing_if_it_is_found_alone(turns, count):
    diarizer, reference = made_up(turns)
    alone = diarizer.diarize(Clustering())
    assert diarizer.diarize(Clustering(num_speakers=alone.speaker_count)) == alone
    found = diarizer.diarize(Clustering(num_speakers=count))
    assert found.speaker_count == min(count, len(diarizer.analysis.pieces))
    assert merge(turn[:2] for turn in found.turns) == [turn[:2] for turn in reference]


def test_a_wrong_number_costs_the_least_speech():
    diarizer, reference = made_up([*random_turns(2, 30), (2, 2)])
    for count in (2, 4):
        found = diarizer.diarize(Clustering(num_speakers=count))
        assert found.speaker_count == count
        assert der(reference, found) < 0.05


def test_a_threshold_is_on_the_cosine():
    diarizer, _ = made_up(random_turns(3, 12))
    counts = [diarizer.diarize(Clustering(threshold=threshold)).speaker_count for threshold in (-0.5, 0.3, 0.9)]
    assert counts == [1, 3, 20]


def test_sides_never_share_a_speaker():
    diarizer, _ = made_up(random_turns(1, 10))
    [side], pieces = diarizer.analysis.sides, diarizer.analysis.pieces
    sides = [dataclasses.replace(side, channel=channel) for channel in "01"]
    both = Pieces.concatenate([pieces, dataclasses.replace(pieces, sides=pieces.sides + 1)])
    call = Diarizer(Analysis(diarizer.analysis.seconds, sides, both), 1.0)
    assert {turn[2:] for turn in call.diarize(Clustering()).turns} == {(0, "0"), (1, "1")}
    assert {turn[2:] for turn in call.diarize(Clustering(num_speakers=1)).turns} == {(0, "0"), (0, "1")}


@pytest.mark.parametrize("seed", range(5))
def test_linking_equals_scipys_average_linkage(seed):
    from scipy.cluster.hierarchy import fcluster, linkage

    vectors = unit_length(np.random.default_rng(seed).normal(size=(80, 4)))
    centres = [linking.Centre(vector.tolist(), 0.5, 10.0) for vector in vectors]
    wanted = fcluster(linkage(vectors, "average", "cosine"), 0.5 * linking.SAME_DISTANCE, "distance")
    found = linking.link(centres, list(map(str, range(80))))
    assert ((found[:, None] == found) == (wanted[:, None] == wanted)).all()
    recordings = [str(number % 5) for number in range(80)]
    assert len(set(zip(linking.link(centres, recordings), recordings, strict=True))) == 80


def test_only_a_silent_pause_is_bridged():
    turns = [Spoken(0, 2, 0), Spoken(2.8, 4, 0), Spoken(4, 4.5, 1), Spoken(4.6, 6, 0), Spoken(7.5, 8, 0)]
    assert bridge(turns, 1.0) == [Spoken(0, 4, 0), *turns[2:]]


spans = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9)).map(lambda pair: (pair[0], sum(pair))), max_size=6)


@given(spans, spans)
def test_spans_agree_with_sets_of_seconds(ours, theirs):
    def seconds(spans):
        return [second for start, end in spans for second in range(start, end)]

    assert seconds(without(ours, theirs)) == sorted(set(seconds(ours)) - set(seconds(theirs)))
    assert duration(overlaps(ours)) == sum(seconds(ours).count(second) > 1 for second in set(seconds(ours)))
