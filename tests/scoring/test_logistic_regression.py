"""Against Kaldi's logistic-regression programs, on statistics of real speech in seven languages."""

import kaldiio
import numpy as np
import pytest

import voxstage
from tests.support import data_dir, run, table
from voxstage.kaldi.models import read_logistic_regression


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    """Vectors in train/ and test/, with dialects in their labels. The test data lacks a language, and is uneven."""
    root = tmp_path_factory.mktemp("languages")
    files = sorted(shared.glob("languages/*/*/*"))
    matrix = np.stack(voxstage.load("mfcc-stats", vad=True).embed_files(files))
    matrix = np.float32((matrix - matrix.mean(0)) / matrix.std(0))
    languages = sorted({path.parts[-3] for path in files}, reverse=True)
    data_dir(root, langs=[f"{language} {number}" for number, language in enumerate(languages)])
    for part, rows in {"train": [row for row in range(84) if row % 3], "test": range(18, 84, 3)}.items():
        data_dir(root / part, utt2lang=[f"u{row:02} {files[row].parts[-3]}.{files[row].parts[-2]}" for row in rows])
        entries = {f"u{row:02}": matrix[row] for row in rows}
        kaldiio.save_ark(f"{root}/{part}/ivector.ark", entries, scp=f"{root}/{part}/ivector.scp")
    return root


def train(folder, conf, *words, **options):
    (folder / "conf").write_text(conf)
    places = "--train-dir", "train", "--test-dir", "test", "--model-dir", "model", "--languages", "langs"
    labels = "--train-utt2lang", "train/utt2lang", "--test-utt2lang", "test/utt2lang"
    return run("lid/run_logistic_regression.sh", *places, *labels, "--conf", "conf", *words, cwd=folder, **options)


def posteriors(path):
    return np.array([line.split()[2:-1] for line in path.read_text().splitlines()], float)


def kaldis(kaldi, folder, model, part="test"):
    vectors = f"'ark:ivector-normalize-length scp:{folder}/{part}/ivector.scp ark:- |'"
    kaldi.run(f"logistic-regression-eval --apply-log=true {folder}/{model} {vectors} ark,t:{folder}/wanted")
    return posteriors(folder / "wanted")


@pytest.mark.parametrize(("mix_up", "tolerance"), [(0, 0.005), (18, 0.05)])
def test_training_and_scoring_agree_with_kaldi(kaldi, folder, mix_up, tolerance):
    result = train(
        folder, f"--max-steps=300\n--normalizer=0.01\n--verbose=3\n--mix-up={mix_up}\n", "--prior-scale", 0.7
    )
    found = posteriors(folder / "test/posteriors")
    np.testing.assert_allclose(
        np.exp(found), np.exp(kaldis(kaldi, folder, "model/logistic_regression_rebalanced")), atol=1e-5
    )
    np.testing.assert_allclose(
        posteriors(folder / "train/posteriors"), kaldis(kaldi, folder, "model/logistic_regression", "train"), atol=1e-4
    )
    numbers = table(folder / "langs")
    data_dir(
        folder,
        classes=[f"{utt} {numbers[name.split('.')[0]]}" for utt, name in table(folder / "train/utt2lang").items()],
    )
    data_dir(folder, priors=[f"[ {'0.615572 ' * 5} 0.378929 0 ]"])  # 4, 2 and 0 clips against 8, to the power 0.7
    errors = kaldi.run(f"""
        cd {folder}
        ivector-normalize-length scp:train/ivector.scp ark:- |
            logistic-regression-train --config=conf ark:- ark:classes theirs
        logistic-regression-copy --scale-priors=priors theirs rebalanced
        compute-wer --text 'ark:cut -d. -f1 test/utt2lang |' ark:test/output
    """)
    wanted = kaldis(kaldi, folder, "rebalanced")
    np.testing.assert_allclose(np.exp(found), np.exp(wanted), atol=tolerance)
    assert result.stdout.splitlines()[1].split()[:5] == errors.split()[:5]
    ours, theirs = (read_logistic_regression(folder / name) for name in ("model/logistic_regression", "theirs"))
    assert np.bincount(ours.classes).sum() == len(theirs.classes) == max(mix_up, 7)

    printed = run(
        "lid/eval_logistic_regression.sh", "--apply-log", "false", "rebalanced", "langs", "test", cwd=folder
    ).stdout
    np.testing.assert_allclose(posteriors(folder / "test/posteriors"), np.exp(wanted), atol=1e-4)
    assert "/ 22 ]" in printed


def test_the_priors_alone_and_a_language_that_is_not_listed(folder):
    run("lid/balance_priors_to_test.pl", "train/utt2lang", "test/utt2lang", "langs", 1, "priors.vec", cwd=folder)
    assert [float(word) for word in (folder / "priors.vec").read_text().split()[1:-1]] == [0.5] * 5 + [0.25, 0]
    data_dir(folder, fewer=(folder / "langs").read_text().splitlines()[:-1])
    assert "fewer lacks dutch" in train(folder, "", "--languages", "fewer", status=1).text
