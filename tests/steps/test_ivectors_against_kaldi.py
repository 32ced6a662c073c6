"""Models go both ways between Kaldi and us, and give the same i-vectors."""

import shutil

import numpy as np
import pytest

from tests.peers.places import ROOT
from tests.support import assert_same_vectors, computed, cosine, recipe, run, table, vectors, wav_copy
from voxstage.extractors.ivector.alignment import Aligner, Pruning
from voxstage.extractors.ivector.engine import Engine
from voxstage.extractors.ivector.subspace import Subspace
from voxstage.kaldi.models import read_diag_gmm, read_extractor, read_full_gmm, write_extractor
from voxstage.training import total_variability, ubm

CONF = {"delta": ROOT / "conf/mfcc_voxceleb.conf", "sdc": ROOT / "conf/mfcc_lid.conf"}


@pytest.fixture(scope="module", params=CONF)
def system(request, kaldi, shared, tmp_path_factory):
    """Compressed features and a model, all made by Kaldi."""
    kind, root = request.param, tmp_path_factory.mktemp("kaldi")
    data, model = wav_copy(sorted(shared.glob("speechocean/train/*/*"))[:240:3], root), root / "model"
    kaldi.run(
        kaldi.features(data, CONF[kind], ROOT / "conf/vad.conf")
        + kaldi.train_diag(data, model, kind, 32, iterations=1, rounds=6)
        + kaldi.train_full(data, model, kind, iterations=1)
        + kaldi.train_extractor(data, model, kind, 30, iterations=2)
        + kaldi.extract(model, data, root / "ivectors", kind)
    )
    (model / "delta_opts").write_text("--delta-window=3 --delta-order=2\n")
    return kind, data, model, root / "ivectors"


def assert_agree(found, wanted, name="ivector.scp"):
    found, wanted = vectors(found / name), vectors(wanted / name)
    assert list(found) == list(wanted)
    a, b = np.stack(list(found.values())), np.stack(list(wanted.values()))
    assert cosine(a, b).min() >= 0.9999
    np.testing.assert_allclose(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1), rtol=5e-3)


def test_kaldis_model_gives_kaldis_vectors_and_means(system, tmp_path):
    _, data, model, wanted = system
    run("steps/extract_ivectors.sh", "--nj", 3, model, data, tmp_path)
    assert_agree(tmp_path, wanted)
    assert_agree(tmp_path, wanted, "spk_ivector.scp")
    assert (tmp_path / "num_utts.ark").read_text().split() == (wanted / "num_utts.ark").read_text().split()
    assert b"[" in (tmp_path / "ivector.3.ark").read_bytes()
    assert (tmp_path / "log/extract_ivectors.3.log").exists()

    before = vectors(tmp_path / "ivector.scp")
    assert computed(run("steps/extract_ivectors.sh", "--nj", 2, "--stage", 1, model, data, tmp_path), "extract") == 0
    assert_same_vectors(vectors(tmp_path / "ivector.scp"), before, 0)
    assert not (tmp_path / "ivector.3.ark").exists()
    assert (
        "--stage 0"
        in run("steps/extract_ivectors.sh", "--stage", 1, "--min-post", 0.1, model, data, tmp_path, status=1).text
    )
    run("steps/extract_ivectors.sh", "--nj", 1, "--force", "true", model, data, tmp_path)
    assert_same_vectors(vectors(tmp_path / "ivector.scp"), before)


@pytest.mark.slow
@pytest.mark.parametrize("system", ["sdc"], indirect=True)
def test_weights_that_depend_on_the_ivector(system, kaldi, tmp_path):
    kind, data, plain, _ = system
    model = shutil.copytree(plain, tmp_path / "model")
    kaldi.run(kaldi.train_extractor(data, model, kind, 30, iterations=6, use_weights="true"))
    kaldi.run(kaldi.extract(model, data, tmp_path / "wanted", kind))
    run("lid/extract_ivectors.sh", "--nj", 1, model, data, tmp_path / "found")
    assert_agree(tmp_path / "found", tmp_path / "wanted")
    assert not list(tmp_path.glob("found/*_ivector.scp"))  # it has no languages to average

    # One more iteration. Kaldi draws samples for the weights, so it gets many.
    before = read_extractor(model / "final.ie")
    frames = list(kaldi.table(f"copy-feats {kaldi.inputs(data, kind)} {{out}}", tmp_path).values())
    aligned = Aligner(read_full_gmm(model / "final.ubm"), Pruning(), Engine()).align(frames)
    totals = total_variability.empty_totals(*before.loadings.shape) | total_variability.empty_weight_totals(32, 30)
    total_variability.accumulate(Subspace(read_extractor(model / "final.ie"), Engine()), aligned, totals)
    ours = total_variability.update(read_extractor(model / "final.ie"), totals)
    kaldi.run(kaldi.train_extractor(data, model, kind, None, iterations=1, samples=300))
    theirs = read_extractor(model / "final.ie")
    # The bases differ by a rotation, which these products do not see.
    old, found, wanted = (each.weights @ each.weights.T for each in (before, ours, theirs))
    assert np.linalg.norm(found - wanted) < 0.1 * np.linalg.norm(old - wanted)


def test_text_models_and_other_pruning(system, kaldi, tmp_path):
    kind, data, model, _ = system
    shutil.copy(model / "delta_opts", tmp_path)
    kaldi.run(f"""
        fgmm-global-copy --binary=false {model}/final.ubm {tmp_path}/final.ubm
        gmm-global-copy --binary=false {model}/final.dubm {tmp_path}/final.dubm
        ivector-extractor-copy --binary=false {model}/final.ie {tmp_path}/final.ie
        {kaldi.extract(model, data, tmp_path / "wanted", kind, gselect=5, min_post=0.3, scale=0.1)}
    """)
    options = "--num-gselect", 5, "--min-post", 0.3, "--posterior-scale", 0.1
    run("steps/extract_ivectors.sh", *options, tmp_path, data, tmp_path / "found")
    assert_agree(tmp_path / "found", tmp_path / "wanted")
    np.testing.assert_allclose(
        read_diag_gmm(tmp_path / "final.dubm").means, read_diag_gmm(model / "final.dubm").means, atol=1e-3
    )


def test_language_means_are_true_means(system, kaldi, tmp_path):
    _, data, model, wanted = system
    copy = shutil.copytree(data, tmp_path / "data")
    utts = list(table(data / "utt2spk"))
    (copy / "utt2lang").write_text("".join(f"{utt} l{index % 2}\n" for index, utt in enumerate(utts)))
    (copy / "lang2utt").write_text(f"l0 {' '.join(utts[::2])}\nl1 {' '.join(utts[1::2])}\n")
    run("steps/extract_ivectors.sh", model, copy, tmp_path / "found")
    kaldi.run(f"""ivector-normalize-length scp:{wanted}/ivector.scp ark:- |
        ivector-mean ark:{copy}/lang2utt ark:- ark:- |
        ivector-normalize-length ark:- ark,scp:{tmp_path}/lang.ark,{tmp_path}/lang_ivector.scp""")
    assert_agree(tmp_path / "found", tmp_path, "lang_ivector.scp")
    assert table(tmp_path / "found/num_utts.ark") == {"l0": "40", "l1": "40"}


@pytest.mark.slow
def test_kaldi_uses_our_features_and_our_model(system, kaldi, tmp_path):
    kind, source, _, _ = system
    data = tmp_path / "data"
    run("local/prepare_data.sh", source.parent / "wav", data)
    run("steps/make_mfcc.sh", "--mfcc-config", CONF[kind], data)
    run("steps/compute_vad_decision.sh", data)
    short = "--num-iters", 1
    run("steps/train_diag_ubm.sh", *short, "--feat-type", kind, data, 16, tmp_path / "diag")
    run("steps/train_full_ubm.sh", *short, "--subsample", 1, data, tmp_path / "diag", tmp_path / "full")
    run(
        "steps/train_ivector_extractor.sh",
        *short,
        "--ivector-dim",
        30,
        tmp_path / "full/final.ubm",
        data,
        tmp_path / "ie",
    )
    assert "gaussians 16" in kaldi.run(f"gmm-global-info {tmp_path}/diag/final.dubm")
    kaldi.run(kaldi.extract(tmp_path / "ie", data, tmp_path / "wanted", kind))
    run("steps/extract_ivectors.sh", tmp_path / "ie", data, tmp_path / "found")
    assert_agree(tmp_path / "found", tmp_path / "wanted")

    run(
        "steps/make_mfcc.sh",
        "--mfcc-config",
        write(tmp_path / "other.conf", CONF[kind].read_text() + "--low-freq=100\n"),
        data,
    )
    assert (
        "vad.scp is missing"
        in run("steps/extract_ivectors.sh", tmp_path / "ie", data, tmp_path / "found", status=1).text
    )
    run("steps/compute_vad_decision.sh", data)
    assert "--low-freq" in run("steps/extract_ivectors.sh", tmp_path / "ie", data, tmp_path / "found", status=1).text


def write(path, text):
    path.write_text(text)
    return path


def test_the_recipe_takes_kaldis_model_and_features(system, tmp_path):
    _, data, model, wanted = system
    recipe(tmp_path, data, "--stop-stage", 3, extractor=model)
    shutil.copy(tmp_path / "exp/t/embedding.scp", tmp_path / "ivector.scp")
    assert_agree(tmp_path, wanted)
    assert "mfcc.conf" in recipe(tmp_path, data.parent / "wav", extractor=model, status=1).text


def test_one_iteration_of_each_em_equals_kaldis(system, kaldi, tmp_path):

    kind, data, model, _ = system
    feats = kaldi.inputs(data, kind)
    frames = list(kaldi.table(f"copy-feats {feats} {{out}}", tmp_path).values())
    theirs, ours = shutil.copytree(model, tmp_path / "theirs"), shutil.copytree(model, tmp_path / "ours")
    kaldi.run(f"""
        gmm-global-acc-stats {model}/final.dubm {feats} - | gmm-global-est {model}/final.dubm - {tmp_path}/next.dubm
        fgmm-global-acc-stats {model}/final.ubm {feats} - |
            fgmm-global-est --remove-low-count-gaussians=false {model}/final.ubm - {tmp_path}/next.ubm
        {kaldi.train_extractor(data, theirs, kind, None, iterations=1)}
    """)
    diagonal, full = read_diag_gmm(model / "final.dubm"), read_full_gmm(model / "final.ubm")
    found = ubm.update_diag(diagonal, ubm.diag_statistics(diagonal, frames, Engine()), 1e-5)
    for name, wanted in vars(read_diag_gmm(tmp_path / "next.dubm")).items():
        np.testing.assert_allclose(getattr(found, name), wanted, rtol=2e-3, atol=2e-3)
    totals = ubm.full_statistics(Aligner(full, Pruning(32, 0), Engine()), frames)
    found, wanted = ubm.update_full(full, totals, 1e-5, remove=False), read_full_gmm(tmp_path / "next.ubm")
    np.testing.assert_allclose(found.means, wanted.means, atol=1e-2)
    assert cosine(found.precisions.reshape(32, -1), wanted.precisions.reshape(32, -1)).min() > 0.9999

    totals = total_variability.empty_totals(*full.means.shape, 30)
    subspace = Subspace(read_extractor(model / "final.ie"), Engine())
    total_variability.accumulate(subspace, Aligner(full, Pruning(), Engine()).align(frames), totals)
    write_extractor(ours / "final.ie", total_variability.update(read_extractor(model / "final.ie"), totals))
    grams = []
    for folder in (ours, theirs):  # the two bases differ by a rotation, which inner products do not see
        kaldi.run(kaldi.extract(folder, data, folder, kind))
        matrix = np.stack(list(vectors(folder / "ivector.scp").values()))
        grams.append(matrix @ matrix.T)
    assert np.abs(grams[0] - grams[1]).max() < 2e-3 * grams[1].max()
