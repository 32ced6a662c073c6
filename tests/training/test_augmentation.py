"""Augmented copies of a corpus, for i-vectors and back ends."""

import numpy as np
import pytest

from tests.support import cosine, recipe, run, synthetic_folder, table, vectors
from voxstage.features.spectra import Fbank
from voxstage.speech.effects import equalise
from voxstage.training.neural.augment import random_responses
from voxstage.training.sizing import choose_size


def test_copies_are_new_speakers_at_other_speeds_and_the_same_in_other_rooms(tmp_path):
    run("local/prepare_data.sh", synthetic_folder(tmp_path / "audio", 2, 1), tmp_path / "data")
    run("steps/augment_data.sh", "--speeds", "0.8,1", tmp_path / "data", tmp_path / "copies")
    own = {utt: speaker for utt, speaker in table(tmp_path / "copies/utt2spk").items() if "s0" in utt}
    assert own == {"s0-0": "s0", "s0-0-session1": "s0", "sp0.8-s0-0": "sp0.8-s0", "sp0.8-s0-0-session1": "sp0.8-s0"}
    for name, jobs in (("first", 1), ("again", 2)):
        words = "--nj", jobs, "--cache", tmp_path / f"{name}.cache", "mfcc-stats"
        run("steps/extract_embeddings.sh", *words, tmp_path / "copies", tmp_path / name)
    first, again = (vectors(tmp_path / name / "embedding.scp") for name in ("first", "again"))
    assert all(np.array_equal(first[utt], again[utt]) for utt in first)
    assert all(cosine(first["s0-0"], first[utt]) < 0.999 for utt in own if utt != "s0-0")
    seconds = {utt: float(value) for utt, value in table(tmp_path / "first/utt2dur").items()}
    assert seconds["sp0.8-s0-0"] == pytest.approx(seconds["s0-0"] / 0.8, rel=0.05)


@pytest.mark.slow
def test_the_back_end_trains_on_copies_only_while_they_are_wanted(tmp_path):
    words = synthetic_folder(tmp_path / "eval", first=20), "--train", synthetic_folder(tmp_path / "train", 4, 3)
    recipe(tmp_path, *words, "--augment", "true")
    exp = tmp_path / "exp/t"
    assert len(vectors(exp / "augmented/embedding.scp")) == 120
    assert len(vectors(exp / "train/embedding.scp")) == 12
    with_copies = (exp / "backends/plda/plda").read_bytes()
    recipe(tmp_path, *words, "--augment", "false")
    assert (exp / "backends/plda/plda").read_bytes() != with_copies


def test_copies_count_for_less_than_new_speech():
    plain, copied, more = (
        choose_size(250_000 * times, 600 * times, 0, languages=False, variants=variants).gaussians
        for times, variants in ((1, 1), (10, 10), (10, 1))
    )
    assert plain < copied < more


def test_a_response_that_is_added_to_log_mel_energies_is_that_of_a_filter():
    noise = np.random.default_rng(1).normal(0, 0.1, 32000).astype(np.float32)
    fbank = Fbank(num_mel_bins=80)
    filtered = equalise(noise, 16000, 6, np.random.default_rng(0))
    wanted = (fbank.compute(filtered)[0] - fbank.compute(noise)[0]).mean(0)
    found = random_responses(1, 80, 6, np.random.default_rng(0))[0, 0]
    assert np.std(found - wanted) < 0.2 * np.std(wanted)
