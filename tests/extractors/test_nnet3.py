"""Kaldi's x-vector networks, against nnet3-xvector-compute on real speech."""

import shutil

import kaldiio
import numpy as np
import pytest

import voxstage
from tests.peers import nnet3
from tests.support import computed, cosine, data_dir, recipe, run, table, vectors, wav_copy
from voxstage.errors import VoxstageError
from voxstage.extractors.registry import ModelOptions, open_model
from voxstage.extractors.tdnn.padded import PaddedNetwork

SHORTEST, LONGEST = 40, 90
# Voiced frames: under the minimum, around it, around a chunk, and with a last chunk that is padded or is not.
LENGTHS = [1, 7, 24, 39, 40, 41, 89, 90, 91, 97, 131, 180, 187, 221]


@pytest.fixture(scope="module")
def data(kaldi, shared, tmp_path_factory):
    """Kaldi's compressed features of two speakers, whose VAD is cut down to each of the LENGTHS."""
    root = tmp_path_factory.mktemp("nnet3")
    data = wav_copy(sorted(shared.glob("librispeech/*/*"))[3:17], root)
    (root / "mfcc.conf").write_text(nnet3.MFCC)
    (root / "vad.conf").write_text(nnet3.VAD)
    kaldi.run(kaldi.features(data, root / "mfcc.conf", root / "vad.conf"))
    voiced = sorted(vectors(data / "vad.scp").items(), key=lambda pair: pair[1].sum())
    cut = {utt: np.float32(vad * (vad.cumsum() <= length)) for (utt, vad), length in zip(voiced, LENGTHS, strict=True)}
    assert [vad.sum() for vad in cut.values()] == LENGTHS
    kaldiio.save_ark(str(data / "vad.ark"), dict(sorted(cut.items())), scp=str(data / "vad.scp"))
    return data


@pytest.fixture(scope="module")
def plain(kaldi, tmp_path_factory):
    return nnet3.make(tmp_path_factory.mktemp("plain") / "nnet", nnet3.plain, 96, shortest=SHORTEST, longest=LONGEST)


def inputs(model, data):
    voiced = vectors(data / "vad.scp")
    return [model.prepare(frames, voiced[utt] != 0) for utt, frames in vectors(data / "feats.scp").items()]


def embedded(folder, data, **options):
    model = open_model(folder, ModelOptions(**options))
    return np.stack(list(model.embed(inputs(model, data), "cpu")))


def kaldis(kaldi, model, data, out, **options):
    kaldi.run(nnet3.extract(model, data, out, **options))
    return np.stack(list(vectors(out / "xvector.scp").values()))


def assert_agree(found, wanted, least=0.9999):
    mean = wanted.mean(0)
    assert cosine(found - mean, wanted - mean).min() >= least
    np.testing.assert_allclose(np.linalg.norm(found - mean, axis=1), np.linalg.norm(wanted - mean, axis=1), rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", nnet3.KINDS)
def test_each_kind_gives_kaldis_vectors_at_every_length(kaldi, data, tmp_path, monkeypatch, kind):
    folder = nnet3.make(tmp_path / "nnet", nnet3.KINDS[kind], 96, shortest=SHORTEST, longest=LONGEST)
    wanted = kaldis(kaldi, folder, data, tmp_path / "kaldi")
    assert_agree(embedded(folder, data), wanted)
    rough = embedded(folder, data, precision="int8")
    assert_agree(rough, wanted, least=0.995)
    assert not np.allclose(rough, wanted, rtol=0, atol=1e-4)

    model = open_model(folder, ModelOptions())  # in padded batches, as on a GPU
    monkeypatch.setattr(model, "load", lambda device: PaddedNetwork(model.build, "cpu"))
    assert_agree(np.stack(list(model.embed(inputs(model, data), "cuda"))), wanted)

    shutil.copy(folder / "final.txt", folder / "final.raw")
    assert_agree(embedded(folder, data), wanted)


def test_the_script_writes_kaldis_files(kaldi, plain, data, tmp_path):
    found, wanted = tmp_path / "found", tmp_path / "wanted"
    stray = shutil.copytree(data, tmp_path / "data")
    data_dir(stray, utt2lang=[f"{utt} english" for utt in table(data / "utt2spk")][1:])
    script = "sid/nnet3/xvector/extract_xvectors.sh"
    words = (
        "--cmd",
        "run.pl --mem 4G",
        "--use-gpu",
        "false",
        "--cache-capacity",
        64,
        "--chunk-size",
        50,
        plain,
        stray,
        found,
    )
    run(script, "--nj", 2, *words)
    exact = kaldis(kaldi, plain, data, wanted, chunk_size=50)
    assert_agree(np.stack(list(vectors(found / "xvector.scp").values())), exact)
    means = vectors(found / "spk_xvector.scp")
    for speaker, mean in vectors(wanted / "spk_xvector.scp").items():
        np.testing.assert_allclose(means.pop(speaker), mean, atol=2e-3)
    assert not means
    assert (found / "num_utts.ark").read_text().split() == (wanted / "num_utts.ark").read_text().split()
    assert b"\0BFV" in (found / "xvector.2.ark").read_bytes()
    assert (found / "log/extract.2.log").exists()
    assert computed(run(script, "--nj", 1, "--stage", 1, *words), "extract") == 0
    assert "max_chunk_size" in run(script, "--chunk-size", LONGEST + 1, plain, data, found, status=1).text


def test_a_pooling_that_reaches_less_than_a_chunk_and_a_later_layer(kaldi, data, tmp_path):
    folder = nnet3.make(tmp_path / "nnet", nnet3.plain, 16, shortest=SHORTEST, longest=LONGEST, reach=50)
    before = open_model(folder, ModelOptions()).fingerprint
    (folder / "extract.config").write_text("# the second layer\noutput-node name=output input=second.affine\n")
    assert_agree(embedded(folder, data), kaldis(kaldi, folder, data, tmp_path / "kaldi"))
    after = open_model(folder, ModelOptions()).fingerprint
    (folder / "extract.config").write_bytes(b"\xef\xbb\xbfoutput-node  name=output input=second.affine \r\n")
    (folder / "max_chunk_size").write_bytes(b" 90\r\n\r\n")
    assert open_model(folder, ModelOptions()).fingerprint == after != before


def test_an_export_that_lies_in_the_folder_does_not_stand_in_for_it(plain, data, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "nnet")
    exported = open_model(folder, ModelOptions()).as_onnx()
    (folder / "extract.config").write_text("output-node name=output input=second.affine\n")
    wanted = embedded(folder, data)
    (folder / "model.onnx").write_bytes(exported)
    np.testing.assert_array_equal(embedded(folder, data), wanted)


def test_a_minimum_under_the_networks_context_is_raised_to_it(kaldi, plain, data, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "nnet")
    (folder / "min_chunk_size").write_text("1\n")
    found = embedded(folder, data)
    (folder / "min_chunk_size").write_text("15\n")  # the least with which Kaldi runs
    assert_agree(found, kaldis(kaldi, folder, data, tmp_path / "kaldi"), least=0.999)


@pytest.mark.parametrize(
    ("kind", "source", "cause"),
    [
        ("SigmoidComponent", None, "odd is a SigmoidComponent, which is not supported"),
        ("PerElementScaleComponent", None, "PerElementScaleComponent"),
        ("NoOpComponent", "IfDefined(Offset(first.norm, -1))", "IfDefined"),
        ("NoOpComponent", "Round(first.norm, 3)", "Round"),
    ],
)
def test_other_components_are_refused_by_name(kaldi, tmp_path, kind, source, cause):
    def odd(config, width):
        config.layer("first", width)
        config.add("odd", kind, source=source)

    with pytest.raises(VoxstageError, match=cause):
        open_model(nnet3.make(tmp_path / "nnet", odd, 8), ModelOptions())


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("extract.config", None, "LogSoftmaxComponent.*extract.config names the layer"),
        ("extract.config", lambda old: old.replace(b"embedding", b"tdnn6"), "no node tdnn6.affine"),
        ("extract.config", lambda old: old.replace(b"embedding", b"wide"), "no statistics pooling"),
        ("extract.config", lambda old: b"embedding.affine", "extract.config: expected a line"),
        ("min_chunk_size", None, "min_chunk_size is missing"),
        ("max_chunk_size", lambda old: b"100 s", "max_chunk_size must hold one number"),
        ("final.raw", lambda old: old[: len(old) // 2], "truncated"),
        ("final.raw", lambda old: b"\0B<TransitionModel> " + old[2:], "not a raw nnet3 network"),
        ("conf/mfcc.conf", lambda old: old + b"--num-ceps=23\n", "takes 30 features, but its conf gives 23"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_cause(plain, tmp_path, name, change, cause):
    path = shutil.copytree(plain, tmp_path / "nnet") / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(VoxstageError, match=cause):
        open_model(tmp_path / "nnet", ModelOptions())


def test_an_untrained_network_is_refused(kaldi, plain, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "nnet")
    kaldi.run(f"nnet3-init {folder}/nnet.config {folder}/final.raw")
    with pytest.raises(VoxstageError, match=r"tdnn0\.norm has no statistics"):
        open_model(folder, ModelOptions())


@pytest.mark.slow
def test_the_folder_serves_as_a_model_from_audio_also_when_packed_or_exported(kaldi, plain, shared, tmp_path):
    data = wav_copy(sorted(shared.glob("speechocean/eval/*/*"))[:60:10], tmp_path)
    folder = shutil.copytree(plain, tmp_path / "nnet")
    recipe(tmp_path, tmp_path / "wav", "--stop-stage", 3, extractor=folder)
    found = np.stack(list(vectors(tmp_path / "exp/t/embedding.scp").values()))
    kaldi.run(kaldi.features(data, folder / "conf/mfcc.conf", folder / "conf/vad.conf", compress="false"))
    assert_agree(found, kaldis(kaldi, folder, data, tmp_path / "kaldi"))

    run("voxstage", "export", folder, tmp_path / "x.onnx")
    run("voxstage", "pack", tmp_path / "exp/t", tmp_path / "packed")
    shutil.rmtree(folder)
    files = list(table(data / "wav.scp").values())
    for copy in (tmp_path / "x.onnx", tmp_path / "packed/extractor"):
        np.testing.assert_allclose(voxstage.load(copy).embed_files(files), found, atol=1e-3)
