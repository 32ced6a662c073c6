"""The Python API, `voxstage embed`, and what models may and may not do."""

import os
import shutil
from contextlib import suppress

import numpy as np
import pytest
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st

import voxstage
from tests.support import computed, cosine, recipe, run, synthetic_folder, vectors, write_audio
from voxstage.corpus.synthetic import utterance
from voxstage.extractors import hub
from voxstage.extractors.checkpoints import read_weights
from voxstage.extractors.speechbrain.hparams import Hyperparameters

SHORT, LONG = utterance(1, 0)[:16000], np.tile(utterance(2, 0), 10)[:320000]


@pytest.fixture(scope="module")
def model(small_ecapa):
    return voxstage.load(small_ecapa)


def test_a_vector_depends_on_its_own_clip_alone(model):
    alone = np.concatenate([model.embed([SHORT], 16000), model.embed(LONG, 16000)])
    assert alone.shape == (2, 192)
    for _ in range(3):
        np.testing.assert_array_equal(model.embed([LONG, SHORT], 16000), alone[::-1])
    assert cosine(model.embed([np.int16(SHORT * 32768)], 16000), alone[:1]) > 0.999
    assert cosine(model.embed([soxr.resample(SHORT, 16000, 44100)], 44100), alone[:1]) > 0.98
    with pytest.raises(voxstage.BadAudio, match="pick a channel"):
        model.embed(np.column_stack([SHORT, SHORT]), 16000)


def test_relative_lengths_sample_counts_and_speechbrains_own_params(model, small_ecapa):
    from hyperpyyaml import load_hyperpyyaml

    batch, wanted = (
        torch.tensor(np.stack([np.pad(SHORT, (0, 32000)), LONG[:48000]])),
        model.embed([SHORT, LONG[:48000]], 16000),
    )
    params = load_hyperpyyaml((small_ecapa / "hyperparams.yaml").read_text())
    params["embedding_model"].load_state_dict(torch.load(small_ecapa / "embedding_model.ckpt"))
    for lengths, source in (
        (torch.tensor([1 / 3, 1]), model),
        ([16000, 48000], str(small_ecapa)),
        ([1 / 3, 1], params),
    ):
        np.testing.assert_allclose(voxstage.compute_embeddings_single(batch, lengths, source), wanted, atol=2e-3)
    with pytest.raises(voxstage.VoxstageError, match="fractions"):
        voxstage.compute_embeddings_single(batch, [1.5, 3], model)


@pytest.mark.parametrize("samples", [0, 7, 399, 639, 640, 1600])
def test_short_clips_are_refused_or_finite(small_ecapa, samples):
    model = voxstage.load(small_ecapa, vad=False)
    if samples < 640:
        with pytest.raises(voxstage.Unusable, match="waveform 1: too short"):
            model.embed([SHORT, SHORT[500 : 500 + samples]], 16000)
    else:
        assert np.isfinite(model.embed([SHORT[500 : 500 + samples]], 16000)).all()


def test_stereo_is_never_two_clips(model):
    with pytest.raises(voxstage.BadAudio, match="two channels or two clips"):
        model.embed(np.stack([SHORT, SHORT]), 16000)
    assert len(model.embed([SHORT, SHORT], 16000)) == 2


def test_a_normaliser_under_another_name_is_used_or_refused(model, small_ecapa, tmp_path):
    folder = shutil.copytree(small_ecapa, tmp_path / "model")
    text = (small_ecapa / "hyperparams.yaml").read_text()
    (folder / "hyperparams.yaml").write_text(text.replace("mean_var_norm", "mean_var_norm_input"))
    np.testing.assert_array_equal(voxstage.load(folder).embed([SHORT], 16000), model.embed([SHORT], 16000))
    (folder / "hyperparams.yaml").write_text(text.replace("mean_var_norm", "my_cmn"))
    with pytest.raises(voxstage.VoxstageError, match="whether my_cmn is applied"):
        voxstage.load(folder)


def test_a_long_clip_is_the_mean_of_its_chunks(model):
    frames = np.random.default_rng(0).standard_normal((13000, 80), np.float32)
    whole, *parts = model.extractor.embed([frames, *np.array_split(frames, 3)], "cpu")
    np.testing.assert_allclose(whole, np.mean(parts, axis=0), atol=1e-5)


def test_one_file_for_each_utterance(model, small_ecapa, tmp_path):
    paths = {"a": write_audio(tmp_path / "a.wav", SHORT), "../up": write_audio(tmp_path / "b.wav", LONG)}
    (tmp_path / "wav.scp").write_text("".join(f"{utt} {path}\n" for utt, path in paths.items()))
    run("voxstage", "embed", tmp_path / "wav.scp", tmp_path / "out", small_ecapa / "hyperparams.yaml")
    voxstage.compute_embeddings(model, tmp_path / "wav.scp", tmp_path / "api")
    for folder in ("out", "api"):
        found = [np.load(tmp_path / folder / name) for name in ("a.npy", "..%2Fup.npy")]
        np.testing.assert_allclose(found, model.embed_files(paths.values()), atol=1e-5)
    paths["a"].write_bytes(b"broken")
    assert (
        "a.wav"
        in run("voxstage", "embed", tmp_path / "wav.scp", tmp_path / "out", "--extractor", small_ecapa, status=1).text
    )
    assert len(list((tmp_path / "out").glob("*.npy"))) == 2  # a run that fails takes nothing away
    run("voxstage", "embed", tmp_path / "wav.scp", tmp_path / "out", "--extractor", small_ecapa, "--skip-bad", "true")
    assert [path.name for path in (tmp_path / "out").glob("*.npy")] == ["..%2Fup.npy"]
    assert (tmp_path / "out/.voxstage/superseded/a.npy").exists()


def test_a_changed_model_is_noticed_and_overrides_travel_with_it(small_ecapa, tmp_path):
    folder, audio = shutil.copytree(small_ecapa, tmp_path / "model"), synthetic_folder(tmp_path / "audio", 2, 1)
    options = "--stop-stage", 3, "--vad", "true"
    recipe(tmp_path, audio, *options, extractor=folder)
    linked = voxstage.load(tmp_path / "exp/t/extractor").embed_files([audio / "s0/0.wav"])[0]
    np.testing.assert_allclose(vectors(tmp_path / "exp/t/embedding.scp")["s0-0"], linked, atol=1e-5)
    assert cosine(linked, voxstage.load(folder).embed_files([audio / "s0/0.wav"])[0]) < 0.9999
    state = torch.load(folder / "embedding_model.ckpt")
    torch.save(state | {"fc.conv.bias": state["fc.conv.bias"] + 1}, folder / "embedding_model.ckpt")
    result = recipe(tmp_path, audio, *options, extractor=folder)
    assert (computed(result, "features"), computed(result, "extract")) == (0, 2)


def test_int8_that_falls_short_stops_with_the_figure(small_ecapa, tmp_path):
    folder = shutil.copytree(small_ecapa, tmp_path / "model")
    state = torch.load(folder / "embedding_model.ckpt")
    # An output that is a small difference of large numbers.
    state["fc.conv.bias"] -= torch.tensor(voxstage.load(folder).embed([SHORT], 16000)[0]) * 0.999
    torch.save(state, folder / "embedding_model.ckpt")
    write_audio(tmp_path / "audio/a.wav", SHORT, subtype="FLOAT")
    assert (
        "its cosine to float32 is"
        in recipe(tmp_path, tmp_path / "audio", "--precision", "int8", extractor=folder, status=1).text
    )
    assert not (tmp_path / "exp/t/embedding.scp").exists()


@pytest.mark.parametrize(
    "line",
    [
        "extra: !apply:os.mkdir [{hit}]",
        "extra: !!python/object/apply:os.mkdir [{hit}]",
        "mean_var_norm: !apply:torch.os.mkdir [{hit}]",
        "mean_var_norm: !new:speechbrain.lobes.features.torch.os.mkdir [{hit}]",
    ],
)
def test_a_hyperparameter_file_runs_no_code_unless_trusted(small_ecapa, tmp_path, line):
    folder = shutil.copytree(small_ecapa, tmp_path / "model")
    with (folder / "hyperparams.yaml").open("a") as stream:
        stream.write(line.format(hit=tmp_path / "hit"))
    with pytest.raises(voxstage.VoxstageError, match="--trust true"):
        voxstage.load(folder).embed([SHORT], 16000)
    assert not (tmp_path / "hit").exists()


def test_trust_overrides_and_weights_that_do_not_fit(model, small_ecapa, tmp_path):
    folder = shutil.copytree(small_ecapa, tmp_path / "model")
    (folder / "my_net.py").write_text("from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN as Net\n")
    overrides = "embedding_model: !new:my_net.Net {input_size: !ref <n_mels>, channels: [64, 64, 64, 64, !ref 3 * 64]}"
    assert (
        cosine(
            voxstage.load(folder, overrides=overrides, trust=True).embed([SHORT], 16000), model.embed([SHORT], 16000)
        )
        > 0.9999
    )
    for overrides in ("n_mels: 40", "embedding_model: {dilations: [1, 2, 1], kernel_sizes: [5, 3, 1]}"):
        with pytest.raises(voxstage.VoxstageError, match="do not fit"):
            voxstage.load(folder, overrides=overrides).embed([SHORT], 16000)
    with pytest.raises(voxstage.VoxstageError, match="does not have"):
        voxstage.load(folder, overrides="nmels: 40")


@given(
    st.lists(
        st.sampled_from(
            [
                "a:",
                "b:",
                "\n",
                "!ref",
                "<a>",
                "<b[0]>",
                "[1,",
                "2]",
                "*",
                "!new:torch.nn.ReLU",
                "(1,",
                "3)",
                "{",
                "!include:x",
                "&x",
                "*x",
                "/",
                "0",
            ]
        ),
        max_size=10,
    )
)
def test_any_hyperparameter_text_is_parsed_or_refused(tmp_path_factory, words):
    (path := tmp_path_factory.getbasetemp() / "any.yaml").write_text("c: 5\n" + " ".join(words).replace("\n ", "\n"))
    with suppress(voxstage.VoxstageError):
        hparams = Hyperparameters(path, "", trust=False)
        assert [hparams.get(key) for key in "abc"][2] == 5


def test_checkpoints_are_read_as_torch_reads_them_and_run_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "hit"),)

    matrix = torch.randn(4, 6)
    for zipped in (True, False):
        for state in ({"a": matrix, "b": matrix[2:], "n": torch.tensor(3)}, {"t": matrix.T}, {"h": matrix.bfloat16()}):
            torch.save(state, tmp_path / "w", _use_new_zipfile_serialization=zipped)
            for name, values in read_weights(tmp_path / "w").items():
                np.testing.assert_array_equal(values, state[name].float())
        torch.save({"a": Trap()}, tmp_path / "w", _use_new_zipfile_serialization=zipped)
        with pytest.raises(voxstage.VoxstageError, match="refused"):
            read_weights(tmp_path / "w")
    assert not (tmp_path / "hit").exists()


@pytest.mark.slow
def test_the_default_model_is_fetched_once_and_then_works_offline(small_ecapa, tmp_path, monkeypatch):
    audio, commit = synthetic_folder(tmp_path / "audio", 2, 2), "ab" * 20
    env = os.environ | {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
    }
    words = "run.sh", "--work", tmp_path, "--tag", "t", "--data", audio, "--nj", 4
    text = run(*words, env=env, status=1).text
    assert all(
        part in text for part in ("speechbrain/spkrec-ecapa-voxceleb could not be downloaded", "--extractor ivector")
    )

    repository = tmp_path / "hub/models--speechbrain--spkrec-ecapa-voxceleb"
    shutil.copytree(small_ecapa, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    run(*words, env=env)
    assert commit in (tmp_path / "exp/t/results.json").read_text()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", env["HF_HUB_CACHE"])
    monkeypatch.setattr(hub, "_download", None)
    assert hub.pinned("ecapa", hub.locate("ecapa")) == f"speechbrain/spkrec-ecapa-voxceleb@{commit}"
    assert "spkrec-ecapa-voxceleb" in run("voxstage", "models").stdout
