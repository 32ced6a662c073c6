"""run.sh, and the same steps typed by hand into another folder, give equal files."""

import json
import re

import pytest

from tests.peers.places import ROOT
from tests.support import contents, recipe, run, synthetic_folder

pytestmark = pytest.mark.slow
# Of an scp file, only the ids can be equal. The report has times, and the others are bookkeeping.
NOT_COMPARED = re.compile(r"(^|/)(\.|log/|stages/|pretrained/|archives/|front_end/)|settings.json|report.html|\.scp$")


def by_hand(folder, script):
    folder.mkdir()
    for line in script.strip().splitlines():
        run(*line.split(), cwd=folder)


def assert_equal_files(work, hand, *names):
    ours, theirs = (
        {name: content for name, content in contents(folder).items() if not NOT_COMPARED.search(name)}
        for folder in (work / "exp/t", hand / "exp")
    )
    assert ours.keys() == theirs.keys() >= {"embedding.ark", "scores", "results.json", "backend/backend.json", *names}
    assert [name for name in ours if ours[name] != theirs[name]] == []
    assert (hand / "exp/report.html").read_text().count("<svg") == (work / "exp/t/report.html").read_text().count(
        "<svg"
    )


def part(shared, name, folder, every, count=None):
    for path in sorted((shared / name).rglob("*.flac"))[::every][:count]:
        link = folder / path.relative_to(shared / name)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    return folder


def test_ecapa(shared, published_ecapa, tmp_path):
    test, train = (
        part(shared, "chapters/eval", tmp_path / "eval", 12),
        part(shared, "chapters/train", tmp_path / "train", 9),
    )
    recipe(tmp_path / "work", test, "--train", train, extractor=published_ecapa)
    by_hand(
        tmp_path / "hand",
        f"""
        steps/use_model.sh {published_ecapa} exp/extractor
        steps/extract_embeddings.sh exp/extractor {test} exp
        steps/extract_embeddings.sh exp/extractor {train} exp/train
        steps/choose_backend.sh --train exp/train exp exp
        steps/score.sh --compare exp/backends exp/backend exp exp
        steps/make_report.sh exp exp
        """,
    )
    assert_equal_files(tmp_path / "work", tmp_path / "hand", "llr", "spk_embedding.ark", "backends/plda/plda")


def test_ivectors(shared, tmp_path):
    test, train = (
        part(shared, "chapters/eval", tmp_path / "eval", 6),
        part(shared, "chapters/train", tmp_path / "train", 7, 30),
    )
    recipe(tmp_path / "work", test, "--train", train, extractor="ivector")
    by_hand(
        tmp_path / "hand",
        f"""
        local/prepare_data.sh {train} train
        steps/augment_data.sh train copies
        steps/make_mfcc.sh copies
        steps/compute_vad_decision.sh copies
        steps/train_diag_ubm.sh --fit-to-data true copies 0 exp/diag_ubm
        steps/train_full_ubm.sh --fit-to-data true copies exp/diag_ubm exp/full_ubm
        steps/train_ivector_extractor.sh --fit-to-data true exp/full_ubm/final.ubm copies exp/extractor
        steps/extract_embeddings.sh exp/extractor {test} exp
        steps/extract_embeddings.sh --cache cache exp/extractor train exp/train
        steps/make_features.sh exp/extractor copies
        steps/extract_embeddings.sh --cache cache --use-feats true --average false exp/extractor copies exp/augmented
        steps/choose_backend.sh --train exp/augmented exp exp
        steps/score.sh --compare exp/backends exp/backend exp exp
        steps/make_report.sh exp exp
        """,
    )
    assert_equal_files(tmp_path / "work", tmp_path / "hand", "extractor/final.ie", "extractor/model.json", "llr")


def test_languages(shared, tmp_path):
    recipe(tmp_path / "work", shared / "languages", "--task", "lid", "--augment", "false", extractor="ivector")
    by_hand(
        tmp_path / "hand",
        f"""
        local/prepare_data.sh --languages true {shared}/languages data
        steps/make_mfcc.sh --mfcc-config {ROOT}/conf/mfcc_lid.conf data
        steps/compute_vad_decision.sh data
        steps/train_diag_ubm.sh --fit-to-data true data 0 exp/diag_ubm
        steps/train_full_ubm.sh --fit-to-data true data exp/diag_ubm exp/full_ubm
        steps/train_ivector_extractor.sh --fit-to-data true exp/full_ubm/final.ubm data exp/extractor
        steps/extract_embeddings.sh --average false exp/extractor data exp
        steps/average_embeddings.sh --group-by lang exp
        steps/choose_backend.sh --task lid exp exp
        steps/score.sh --task lid --compare exp/backends exp/backend exp exp
        steps/make_report.sh exp exp
        """,
    )
    assert_equal_files(tmp_path / "work", tmp_path / "hand", "predictions", "lang_embedding.ark", "extractor/final.ie")
    assert (
        "speakers left out" in json.loads((tmp_path / "hand/exp/results.json").read_text())["protocol"]["description"]
    )


def test_a_network(tmp_path):
    audio = synthetic_folder(tmp_path / "audio", 6, 3)
    (settings := tmp_path / "train.conf").write_text("--channels=8\n--max-steps=5\n--batch-size=8\n--speeds=1,1.1\n")
    recipe(tmp_path, audio, "--train-config", settings, "--stop-stage", 2, extractor="train-xvector")
    by_hand(
        hand := tmp_path.with_name(f"{tmp_path.name}_hand"),
        f"steps/train_xvector.sh --train-config {settings} {audio} net",
    )
    assert (hand / "net/log/train.1.log").exists()
    for name in ("weights.npz", "model.json", "history.json"):
        assert (hand / "net" / name).read_bytes() == (tmp_path / "exp/t/extractor" / name).read_bytes()


def test_three_trainings_into_one_folder_are_up_to_date_the_next_time(tmp_path):
    synthetic_folder(tmp_path / "audio", 3, 2)
    script = """
        local/prepare_data.sh ../audio data
        steps/make_mfcc.sh data
        steps/compute_vad_decision.sh data
        steps/train_diag_ubm.sh --num-iters 1 data 2 model
        steps/train_full_ubm.sh --num-iters 1 data model model
        steps/train_ivector_extractor.sh --num-iters 1 --ivector-dim 2 model/final.ubm data model
    """
    by_hand(hand := tmp_path / "hand", script)
    before = contents(hand / "model", "final.*")
    assert len(before) == 3
    for line in script.strip().splitlines():
        assert "iteration" not in run(*line.split(), cwd=hand).text
    assert contents(hand / "model", "final.*") == before
