"""local/make_conversations.sh"""

import numpy as np
import pytest
import soundfile

from tests.peers.conversations import assemble, speaker_counts
from tests.support import contents, run
from voxstage.corpus.rttm import read_rttm
from voxstage.diarization.spans import duration, overlaps

pytestmark = pytest.mark.slow


def test_the_labels_say_where_each_side_sounds(shared, tmp_path):
    options = (
        "--overlap",
        0.6,
        "--guests",
        1,
        "--crosstalk",
        "inf",
        "--reverberation",
        0,
        "--min-snr",
        60,
        "--max-snr",
        60,
    )
    first, second = (assemble(shared / "librispeech", tmp_path / name, 2, 30, (1, 3), *options) for name in "ab")
    assert contents(first) == contents(second)
    assert list(speaker_counts(first / "reference.rttm").values()) == [2, 3]
    for name, turns in read_rttm(first / "reference.rttm").items():
        samples, rate = soundfile.read(first / f"audio/{name}.wav")
        labelled = np.zeros(samples.shape, bool)
        for turn in turns:
            labelled[round(turn.start * rate) : round(turn.end * rate), int(turn.channel) - 1] = True
        assert samples[labelled].std() > 100 * samples[~labelled].std()
        said = [duration(turn[:2] for turn in turns if turn.speaker == who) for who in {turn.speaker for turn in turns}]
        assert 2.2 < min(said) < 4.2
    assert duration(overlaps(turn[:2] for turn in turns)) > 1
    assert "not empty" in run("local/make_conversations.sh", shared / "librispeech", first, status=1).text
    many = "--max-speakers", 11, shared / "librispeech", tmp_path / "c"
    assert "has 10 speakers" in run("local/make_conversations.sh", *many, status=1).text
