"""Version 1 of each stored format: as commit 86b1b80 wrote it into tests/released, and spelt out.

These must go on opening, so never edit them, or a fingerprint, to make a test pass.
"""

import json
import shutil
import sqlite3
import struct
import zipfile
from itertools import product

import numpy as np
import onnx
import pytest

import voxstage
from tests.peers import models
from tests.peers.places import ROOT
from tests.released.voices import utterance
from tests.support import recipe, write_audio
from voxstage.enrolment.store import VectorStore
from voxstage.scoring.backend_files import read_backend

RELEASED = ROOT / "tests/released"
ANSWERS = json.loads((RELEASED / "answers.json").read_text())
CARD = {
    "version": 1,
    "kind": "mfcc-stats",
    "cepstra": 3,
    "front_end": {
        "analysis": {"kind": "Mfcc", "num_ceps": 3, "snip_edges": False},
        "vad": {"kind": "EnergyVad", "vad_energy_threshold": 5.5},
        "deltas": None,
        "sliding": {"kind": "SlidingCmvn", "cmn_window": 300},
        "voiced_only": True,
    },
}


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    """The speech detector hears no speech in these. For the released models, `--vad true` differs only in that."""
    root = tmp_path_factory.mktemp("eval")
    for speaker, index in product(range(100, 103), range(2)):
        write_audio(root / f"s{speaker}/{index}.wav", utterance(speaker, index))
    return root


def assert_same_scores(path, wanted):
    found = [line.split() for line in path.read_text().splitlines()]
    assert [row[:2] for row in found] == [row[:2] for row in wanted]
    np.testing.assert_allclose([float(row[2]) for row in found], [float(row[2]) for row in wanted], atol=2e-3)


@pytest.mark.parametrize("name", ANSWERS["models"])
def test_a_released_model_gives_the_same_vector(voices, name):
    model, wanted = voxstage.load(RELEASED / name, vad=True), ANSWERS["models"][name]
    assert model.fingerprint == wanted["fingerprint"]
    np.testing.assert_allclose(model.embed_files([voices / "s100/0.wav"])[0], wanted["vector"], atol=1e-3)


def test_a_released_back_end_gives_the_same_scores(voices, tmp_path):
    recipe(tmp_path, voices, "--vad", "true", "--backend", RELEASED / "backend", extractor=RELEASED / "ivector")
    for name in ("scores", "llr"):
        assert_same_scores(tmp_path / "exp/t" / name, ANSWERS[name])


def test_a_released_language_back_end_gives_the_same_scores(voices, tmp_path):
    words = "--task", "lid", "--vad", "true", "--backend", RELEASED / "language_backend"
    recipe(tmp_path, voices, *words, extractor=RELEASED / "ivector")
    assert_same_scores(tmp_path / "exp/t/scores", ANSWERS["language_scores"])


@pytest.mark.parametrize(("name", "extractor"), [("ivector.db", RELEASED / "ivector"), ("mfcc-stats.db", None)])
def test_a_released_store_gives_the_same_decisions(voices, tmp_path, monkeypatch, name, extractor):
    monkeypatch.setattr("voxstage.speech.detector.probabilities", lambda pieces: np.ones(sum(map(len, pieces)) // 512))
    store, wanted = voxstage.Store(shutil.copy(RELEASED / name, tmp_path), extractor), ANSWERS["stores"][name]
    assert store.speakers() == wanted["speakers"]
    for match, expected in zip(store.identify(sorted(voices.glob("*/*"))), wanted["matches"], strict=True):
        assert list(match) == pytest.approx(expected, abs=1e-4)
    assert store.enroll("Ann", sorted(voices.glob("s100/*")))["added"] == 1  # it knows the clip that it has
    assert sqlite3.connect(store.vectors.path).execute("PRAGMA user_version").fetchone() == (2,)
    assert store.speakers()[1:] == wanted["speakers"][1:]
    for match, expected in zip(store.identify(sorted(voices.glob("s101/*"))), wanted["matches"][2:4], strict=True):
        assert match[:2] == pytest.approx(expected[:2], abs=1e-4)
        assert match.accepted == (expected[1] >= expected[2])


def speechbrain_files(name, std_norm=False):
    network = models.NETWORKS[name].format(width=64, triple=192)
    text = models.HYPERPARAMS.format(name=name, mels=24, network=network, std_norm=std_norm)
    return {"hyperparams.yaml": text.encode(), "embedding_model.ckpt": b"weights"}


def onnx_files(input_name):
    text = f"""<ir_version: 8, opset_import: ["" : 11]>
        pool (float[B, T, 80] {input_name}) => (float[B, 80] embs) {{ embs = ReduceMean<axes = [1]>({input_name}) }}"""
    return {"model.onnx": onnx.parser.parse_model(text).SerializeToString()}


def transformers_files(**config):
    config |= {"num_hidden_layers": 12, "encoder_layers": 4, "tdnn_kernel": [5], "tdnn_dilation": [1]}
    return {"config.json": json.dumps(config).encode(), "preprocessor_config.json": b"{}", "a.safetensors": b"weights"}


def kaldi_files():
    names = "final.ubm", "final.ie", "delta_opts", "conf/mfcc.conf"
    return {name.removeprefix("conf/"): (RELEASED / "ivector" / name).read_bytes() for name in names}


NNET3 = {
    "final.raw": b"""<Nnet3>
input-node name=input dim=2
component-node name=sums component=sums input=Append(Offset(input, -1), input)
component-node name=stats component=stats input=sums
output-node name=output input=stats objective=linear

<NumComponents> 2
<ComponentName> sums <StatisticsExtractionComponent> <InputPeriod> 1 <OutputPeriod> 1 </StatisticsExtractionComponent>
<ComponentName> stats <StatisticsPoolingComponent> <InputPeriod> 1 <LeftContext> 0 <RightContext> 400
<NumLogCountFeatures> 0 <OutputStddevs> F </StatisticsPoolingComponent>
</Nnet3>""",
    "mfcc.conf": b"--num-ceps=2",
    "min_chunk_size": b"25",
    "max_chunk_size": b"400",
}
WHISPER = transformers_files(model_type="whisper")
# A fingerprint does not load the weights, so a few fixed bytes stand in for them.
FINGERPRINTS = {
    "Kaldi's i-vectors": (kaldi_files(), {}, "9f7c4a23c96ba5f0108a7f17"),
    "Kaldi's x-vectors": (NNET3, {}, "77da50d6a5624b2fe162962a"),
    "SpeechBrain's ECAPA": (speechbrain_files("ecapa"), {}, "b476525078300061efdf2e78"),
    "SpeechBrain's ECAPA, changed": (
        speechbrain_files("ecapa"),
        {"vad": True, "cmvn": "sliding"},
        "4533bff7c0973ff8d559e704",
    ),
    "SpeechBrain's x-vector": (speechbrain_files("xvect"), {}, "91231cfdc568e92c2d61a4f5"),
    "SpeechBrain's ResNet": (speechbrain_files("resnet"), {}, "b7adb1e1a282f4bfeff93c06"),
    "SpeechBrain's own front end": (speechbrain_files("xvect", std_norm=True), {}, "9b072384d5ef73e22cbf0889"),
    "WeSpeaker": (onnx_files("feats"), {}, "2d98cd600d5e778728b18486"),
    "3D-Speaker": (onnx_files("feature"), {}, "8e8639b6ff0eed4c447810ba"),
    "Whisper": (WHISPER, {}, "1b444ee3975460278e39d1ae"),
    "Whisper, another layer": (WHISPER, {"layer": 1}, "1f58596e0a5077c806b39149"),
    "wav2vec2": (transformers_files(conv_stride=[5]), {}, "b4acbe78a5206fa1229dce8b"),
    "an x-vector head": (
        transformers_files(conv_stride=[5], architectures=["WavLMForXVector"]),
        {},
        "54e74e9eb88cb23b8e29434a",
    ),
    "GE2E": ({"pretrained.pt": b"weights"}, {}, "67d8af68f8f7a916ce49db0a"),
    "GE2E, untrimmed": ({"pretrained.pt": b"weights"}, {"vad": False}, "b3472e866cd09f22679458f1"),
}


@pytest.mark.parametrize("family", FINGERPRINTS)
def test_the_fingerprint_of_each_family(tmp_path, family):
    files, options, wanted = FINGERPRINTS[family]
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert voxstage.load(tmp_path, **options).fingerprint == wanted


def test_the_fingerprint_of_the_published_ecapa(published_ecapa):
    assert voxstage.load(published_ecapa).fingerprint == "3a16a7fdc528ee0c2279cefc"


def test_a_card_that_names_another_model(tmp_path):
    card = {"version": 1, "kind": "link", "front_end": CARD["front_end"], "path": str(RELEASED / "ecapa")}
    (tmp_path / "model.json").write_text(json.dumps(card | {"options": {"vad": "false"}}))
    assert voxstage.load(tmp_path).fingerprint == "465c335a1bda709b57dc4eac"


def test_a_model_folder_and_its_fingerprint(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(CARD))
    model = voxstage.load(tmp_path, vad=True)
    assert model.fingerprint == "af287c2e7def11085a6c5bc6"
    assert model.embed([utterance(0, 0)], 16000).shape == (1, 4)
    (tmp_path / "model.json").write_text(json.dumps(CARD | {"version": 3}))
    with pytest.raises(voxstage.VoxstageError, match="version 3"):
        voxstage.load(tmp_path)


def test_a_back_end(tmp_path):
    card = {"version": 1, "parts": ["mean"], "kind": "centred", "norm": "none", "top": 300, "normalise_first": True}
    (tmp_path / "backend.json").write_text(json.dumps(card | {"calibration": [2, 0, 0, 1], "model": "f"}))
    (tmp_path / "mean.vec").write_bytes(b"\0BFV \4" + struct.pack("<i2f", 2, 0.5**0.5, 0.5**0.5))
    assert read_backend(tmp_path).score(np.eye(2), np.eye(2), np.array([[0, 1]]))[0] == pytest.approx(-1)


def test_a_store(tmp_path):
    with sqlite3.connect(tmp_path / "s") as db:
        db.executescript("""
            PRAGMA application_id = 1450145875; PRAGMA user_version = 1;
            CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
            CREATE TABLE speakers (name TEXT PRIMARY KEY, clips INTEGER, mean BLOB);
            CREATE TABLE clips (speaker TEXT, audio TEXT, seconds REAL, vector BLOB, PRIMARY KEY (speaker, audio));
            INSERT INTO settings VALUES ('model', '{"fingerprint": "f", "extractor": "x", "options": {}}'),
                ('calibration', '{"far": 0.5, "tails": {"mean": {"1": [0.3, 0.1, 0.01]}}}');
            INSERT INTO speakers VALUES ('ann', 1, x'0000803f00000000');
            INSERT INTO clips VALUES ('ann', 'a', 2.5, x'0000803f00000000');
        """)
    assert VectorStore(tmp_path / "s").speakers() == [{"name": "ann", "clips": 1, "seconds": 2.5}]
    assert VectorStore(tmp_path / "s").search("f", np.array([[3.0, 4.0]]))[0][:3] == pytest.approx(
        ("ann", 0.6, np.tanh(0.3))
    )


def test_weights_that_were_saved_under_numpy_2_1(tmp_path):
    model = shutil.copytree(RELEASED / "ecapa", tmp_path / "model")
    weights = dict(np.load(model / "weights.npz"))
    with zipfile.ZipFile(model / "weights.npz", "a") as archive, archive.open("allow_pickle.npy", "w") as stream:
        np.save(stream, False)
    assert voxstage.load(model).extractor.weights().keys() == weights.keys()
