"""Each family beside its makers' own code, on every utterance of the LibriSpeech excerpt; slow encoders on some."""

import numpy as np
import pytest
import torch

import voxstage
from tests.peers import models
from tests.support import cosine, recipe, run, vectors
from voxstage.extractors.tdnn.padded import PaddedNetwork

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def speech(shared):
    return {
        f"{path.parent.name}-{path.stem}".removeprefix(f"{path.parent.name}-"): models.read(path)
        for path in sorted(shared.glob("librispeech/*/*"))
    }


def assert_match(found, wanted):
    """Also after centring: seeded networks give vectors that are much alike whatever goes in."""
    found, wanted = np.stack(list(found)), np.stack(list(wanted))
    assert cosine(found, wanted).min() >= 0.9999
    assert cosine(found - wanted.mean(0), wanted - wanted.mean(0)).min() >= 0.9999
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), np.linalg.norm(wanted, axis=1), rtol=1e-3)


def through_recipe(work, shared, speech, model, *words, vad="false"):
    recipe(work, shared / "librispeech", "--stop-stage", 3, "--vad", vad, *words, extractor=model)
    found = vectors(work / "exp/t/embedding.scp")
    return [found[utt] for utt in speech]


@pytest.mark.parametrize("name", ["ecapa", "xvect"])
def test_speechbrain_on_the_tuned_path(shared, speech, tmp_path, name):
    clips = list(speech.values())
    folder = models.seeded_speechbrain(tmp_path / "model", name, 128, clips[::4])
    wanted = list(map(models.speechbrain_encoder(folder), clips))
    assert_match(through_recipe(tmp_path, shared, speech, folder, "--nj", 3), wanted)

    extractor = voxstage.load(folder).extractor  # the GPU's code, on the CPU
    inputs = [extractor.prepare(*extractor.front_end.analyse(clip)) for clip in clips[::5]]
    assert_match(PaddedNetwork(extractor.build, "cpu")(inputs), wanted[::5])
    if name == "ecapa":
        assert (
            0.995
            <= cosine(through_recipe(tmp_path, shared, speech, folder, "--precision", "int8"), wanted).min()
            < 1 - 1e-7
        )


def test_the_published_ecapa(shared, speech, published_ecapa, tmp_path):
    """SpeechBrain's own run takes a second a clip, so it gets every third."""
    found = through_recipe(tmp_path, shared, speech, published_ecapa)
    assert_match(
        found[::3],
        map(models.speechbrain_encoder(models.loadable(published_ecapa, tmp_path)), list(speech.values())[::3]),
    )
    rough = through_recipe(tmp_path, shared, speech, published_ecapa, "--precision", "int8")
    assert 0.995 <= cosine(rough, found).min() < 1 - 1e-7


@pytest.mark.parametrize(("name", "std_norm"), [("resnet", False), ("xvect", True)])
def test_speechbrain_without_a_tuned_path(speech, tmp_path, name, std_norm):
    clips = list(speech.values())
    folder = models.seeded_speechbrain(tmp_path, name, 64, clips[::4], std_norm)
    model = voxstage.load(folder, vad=False)
    assert "without a tuned path" in model.extractor.kind
    found = model.embed(clips, 16000)
    assert_match(found, map(models.speechbrain_encoder(folder), clips))
    np.testing.assert_array_equal(model.embed(clips[:2], 16000), found[:2])


def test_3d_speaker(shared, speech, campplus, tmp_path):
    network = torch.no_grad()(models.campplus())
    wanted = (network(models.makers_fbank(clip, "3d-speaker"))[0].numpy() for clip in speech.values())
    assert_match(through_recipe(tmp_path, shared, speech, campplus), wanted)


def test_wespeaker_and_unknown_front_ends(speech, tmp_path):
    class Pooled(torch.nn.Linear):
        def forward(self, x):
            return torch.tanh(super().forward(x) / 3).std(1)

    torch.manual_seed(0)
    network, clips = Pooled(80, 32).requires_grad_(False), list(speech.values())
    wanted = [network(models.makers_fbank(clip, "wespeaker"))[0].numpy() for clip in clips]
    assert_match(
        voxstage.load(models.export(network, tmp_path / "a.onnx", ["feats", "embs"]), vad=False).embed(clips, 16000),
        wanted,
    )
    unknown = models.export(network, tmp_path / "b.onnx", ["x", "y"])
    with pytest.raises(voxstage.VoxstageError, match="--front-end"):
        voxstage.load(unknown)
    (tmp_path / "fbank.conf").write_text("--num-mel-bins=80\n--window-type=hamming\n")
    for stated in ("wespeaker", str(tmp_path / "fbank.conf")):
        assert_match(voxstage.load(unknown, front_end=stated, vad=False).embed(clips[:9], 16000), wanted[:9])


def test_ge2e(shared, speech, tmp_path):
    folder, encode = models.resemblyzer()
    assert_match(through_recipe(tmp_path, shared, speech, folder, vad="auto"), map(encode, speech.values()))
    clips = list(speech.values())[::10]
    assert_match(voxstage.load(folder, vad=False).embed(clips, 16000), (encode(clip, trim=False) for clip in clips))


def test_an_x_vector_head(shared, speech, tmp_path):
    folder, encode = models.seeded_wavlm(tmp_path / "model")
    run("steps/extract_embeddings.sh", "--vad", "false", folder, shared / "librispeech", tmp_path / "out")
    assert_match(map(vectors(tmp_path / "out/embedding.scp").get, speech), map(encode, speech.values()))
    model, clip = voxstage.load(folder, vad=False), next(iter(speech.values()))[16000:]
    assert np.isfinite(model.embed([clip[: model.extractor.min_frames]], 16000)).all()


@pytest.mark.parametrize(
    ("name", "layer", "every"), [("openai/whisper-tiny", 3, 4), ("facebook/wav2vec2-base-960h", 2, 10)]
)
def test_plain_encoders(speech, name, layer, every):
    from transformers import AutoFeatureExtractor, AutoModel

    folder, clips = models.hub(name), list(speech.values())[::every]
    prepare, network = AutoFeatureExtractor.from_pretrained(folder), AutoModel.from_pretrained(folder).eval()

    @torch.no_grad()
    def encode(clip):
        inputs = prepare(clip, sampling_rate=16000, return_tensors="pt")
        states = (network.encoder if "whisper" in name else network)(**inputs, output_hidden_states=True).hidden_states
        return states[layer][0, : -(-len(clip) // 320)].mean(0).numpy()

    assert_match(voxstage.load(name, vad=False).embed(clips, 16000), map(encode, clips))
