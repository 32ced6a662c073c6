"""A back end that was trained on speechocean, taken to LibriSpeech."""

import json
import shutil

import pytest

from tests.support import recipe, run, synthetic_folder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("adaptation")


def trained_elsewhere(work, shared, *words, data="chapters/eval", **options):
    return recipe(work, shared / data, "--train", shared / "speechocean/train", *words, **options)


def eer_across_chapters(backend, exp):
    run("steps/score.sh", backend, exp, exp / "out")
    return json.loads((exp / "out/results.json").read_text())["across_recordings"]["eer"]


def test_adapting_to_other_speakers_of_the_domain_helps(work, shared):
    trained_elsewhere(work, shared, "--stop-stage", 5)
    exp = work / "exp/t"
    run("steps/extract_embeddings.sh", exp / "extractor", shared / "chapters/train", work / "domain")
    run("steps/adapt_plda.sh", work / "domain", exp / "backends/plda", work / "adapted")
    assert eer_across_chapters(work / "adapted", exp) < 0.9 * eer_across_chapters(exp / "backends/plda", exp)


def test_the_summary_says_whether_it_was_adapted(work, shared, tmp_path):
    assert "was adapted" in trained_elsewhere(work, shared, "--adapt", "true", "--backend", "plda").stdout
    assert json.loads((work / "exp/t/results.json").read_text())["held_out"] is False
    plain = trained_elsewhere(work, shared, "--adapt", "true", "--backend", "cosine").text
    assert "it was not adapted" in plain
    assert "was adapted" not in plain
    cosine = shutil.copytree(work / "exp/t/backends/cosine", tmp_path / "cosine")
    refusal = recipe(work, shared / "chapters/eval", "--adapt", "true", "--backend", cosine, status=1)
    assert "cosine has nothing to adapt" in refusal.text


def test_too_few_vectors_or_speakers_are_refused(work, shared, tmp_path):
    few = synthetic_folder(tmp_path / "few")
    assert "needs 100 vectors" in trained_elsewhere(work, shared, "--adapt", "true", data=few, status=1).text
    two = synthetic_folder(tmp_path / "two", 2, 50)
    assert "only a few speakers" in trained_elsewhere(work, shared, "--adapt", "true", data=two, status=1).text
