"""Speech, and not silence, makes the vector."""

import numpy as np
import pytest
import soundfile
import soxr

import voxstage
from tests.peers import models
from tests.support import computed, cosine, recipe, run, table, vectors, write_audio
from voxstage.corpus.audio import Audio, AudioReader
from voxstage.corpus.synthetic import RATE, utterance
from voxstage.speech.detector import FRAME_SECONDS, find_speech

TIME = np.arange(5 * RATE) / RATE
SOUNDS = {
    "hum": 0.1 * sum(np.sin(2 * np.pi * 100 * number * TIME) / number for number in range(1, 30)),
    "ring": 0.2 * (np.sin(2 * np.pi * 440 * TIME) + np.sin(2 * np.pi * 480 * TIME)) * (TIME % 3 < 1),
    "click": np.eye(1, 3 * RATE, 9000)[0],
    "hiss": np.random.default_rng(0).normal(0, 0.02, len(TIME)),
}


def read(path):
    with AudioReader() as reader:
        return reader.read(Audio(str(path)), RATE)[0]


def in_room_tone(speech, seconds):
    padded = np.pad(speech, round(seconds * RATE / 2))
    return (padded + np.random.default_rng(0).normal(0, speech.std() / 100, len(padded))).astype(np.float32)


def test_no_noise_is_speech_and_all_speech_is_however_quiet(shared):
    for path in shared.glob("noise/*"):
        assert not find_speech(read(path), RATE).any(), path
    for name, sound in SOUNDS.items():
        assert not find_speech(sound.astype(np.float32), RATE).any(), name
    for path in [*sorted(shared.glob("chapters/*/*/*/*"))[::20], *sorted(shared.glob("speechocean/*/*/*"))[::30]]:
        speech = read(path)
        for samples, rate in ((speech, RATE), (speech / 300 + 0.1, RATE), (soxr.resample(speech, RATE, 8000), 8000)):
            assert find_speech(samples, rate).sum() * FRAME_SECONDS > 1, path


@pytest.mark.parametrize("extractor", ["mfcc-stats", "small_ecapa"])
def test_audio_without_speech_is_skipped_whatever_the_model(request, tmp_path, extractor):
    model = extractor if extractor == "mfcc-stats" else request.getfixturevalue(extractor)
    audio = tmp_path / "audio"
    for name, sound in (SOUNDS | {"voice": utterance(0, 0)}).items():
        write_audio(audio / f"{name}.wav", sound)
    recipe(tmp_path, audio, "--stop-stage", 3, extractor=model)
    run("steps/extract_embeddings.sh", model, audio, tmp_path / "step")
    for folder in ("exp/t", "step"):
        reasons = table(tmp_path / folder / "skipped")
        assert {utt: reason.split(":")[0] for utt, reason in reasons.items()} == dict.fromkeys(SOUNDS, "no speech")
    with pytest.raises(voxstage.Unusable, match="waveform 1: no speech"):
        voxstage.load(model).embed([utterance(0, 0), SOUNDS["hum"]], RATE)
    assert computed(
        recipe(tmp_path, audio, "--stage", 2, "--stop-stage", 3, "--vad", "false", extractor=model), "extract"
    )
    assert not table(tmp_path / "exp/t/skipped")


def test_a_model_with_its_own_vad_keeps_its_frames():
    clip = in_room_tone(utterance(0, 0), 10)
    np.testing.assert_array_equal(*(voxstage.load("mfcc-stats", vad=vad).embed(clip, RATE) for vad in ("auto", True)))


@pytest.mark.slow
def test_long_pauses_are_dropped_except_where_the_makers_vector_is_promised(shared, campplus, tmp_path):
    import torch

    speech = read(min(shared.glob("chapters/eval/*/*/*")))
    clips = {
        "plain": speech,
        "short_pause": np.concatenate([speech, np.zeros(RATE // 2, np.float32), speech]),
        "padded": in_room_tone(speech, 20),
    }
    audio = tmp_path / "audio"
    for name, samples in clips.items():
        write_audio(audio / f"{name}.wav", samples, subtype="FLOAT")
    network = torch.no_grad()(models.campplus())
    makers = {name: network(models.makers_fbank(clip, "3d-speaker"))[0].numpy() for name, clip in clips.items()}
    recipe(tmp_path, audio, "--stop-stage", 3, extractor=campplus)
    found, model = vectors(tmp_path / "exp/t/embedding.scp"), voxstage.load(campplus)
    assert min(cosine(found[name], makers[name]) for name in ("plain", "short_pause")) > 0.9999
    assert cosine(makers["padded"], makers["plain"]) < 0.85 < 0.93 < cosine(found["padded"], makers["plain"])
    assert float(table(tmp_path / "exp/t/utt2dur")["padded"]) < len(speech) / RATE + 1
    np.testing.assert_allclose(model.embed_files([audio / "padded.wav"])[0], found["padded"], atol=1e-4)

    run("voxstage", "embed", audio, tmp_path / "command", "--extractor", campplus)
    voxstage.compute_embeddings(model, audio, tmp_path / "function")
    exact = [np.load(tmp_path / folder / "padded.npy") for folder in ("command", "function")]
    exact += [voxstage.compute_embeddings_single(soundfile.read(audio / "padded.wav")[0], None, model)[0]]
    exact += [voxstage.load(campplus, vad=False).embed(clips["padded"], RATE)[0]]
    assert cosine(exact, makers["padded"]).min() > 0.9999
