"""Networks trained on speechocean/train, on clean and on degraded trials.

python -m benchmarks.training WORK [ecapa] [robustness] [int8]
"""

import json

import numpy as np
import soundfile
import soxr
from scipy.signal import butter, sosfilt

from benchmarks.measure import measure, run_parts
from benchmarks.scoring import EVAL, TRAIN, results, show
from tests.peers.places import ROOT, SHARED
from tests.support import cosine, vectors, write_audio

DATA, STEPS = ("--train", TRAIN, "--data", EVAL), ROOT / "steps"


def ecapa(work):
    show("train-ecapa", *results(work, "ecapa", *DATA, "--extractor", "train-ecapa"))


def degrade(work, files):
    """By other code than the training's: noise at 5 dB, or 300 to 3400 Hz as 8 kHz mu-law files."""
    rng = np.random.default_rng(0)
    noises = [
        soxr.resample(sound.mean(1), rate, 16000)
        for sound, rate in (soundfile.read(path, always_2d=True) for path in sorted(SHARED.glob("noise/*")))
    ]
    for path in files:
        speech, name = soundfile.read(path)[0], f"{path.parent.name}/{path.stem}.wav"
        noise = np.resize(noises[rng.integers(len(noises))], len(speech))
        write_audio(
            work / "noisy" / name,
            speech + noise * np.sqrt((speech @ speech) / (noise @ noise) / 10**0.5),
            subtype="FLOAT",
        )
        band = sosfilt(butter(4, (300, 3400), "bandpass", fs=16000, output="sos"), speech)
        write_audio(work / "telephone" / name, soxr.resample(band, 16000, 8000).clip(-1, 1), 8000, subtype="ULAW")


def robustness(work):
    """Clean enrolment against a degraded test side."""
    if not (work / "telephone").exists():
        degrade(work, sorted(EVAL.glob("*/*")))
    utts = [f"{path.parent.name}-{path.stem}" for path in sorted(EVAL.glob("*/*"))]
    lines = (
        f"{a} {b} {'target' if a[:4] == b[:4] else 'nontarget'}\n"
        for index, a in enumerate(utts)
        for b in utts[index + 1 :]
    )
    (work / "trials").write_text("".join(lines))
    exp = work / "exp/ecapa"
    for condition in ("noisy", "telephone"):
        test, row = work / f"ecapa-{condition}", {}
        measure(STEPS / "extract_embeddings.sh", exp / "extractor", work / condition, test)
        for name in ("cosine", "cosine_as-norm", "plda", "plda_as-norm"):
            trials = "--trials", work / "trials", "--enroll", exp / "embedding.scp"
            measure(STEPS / "score.sh", *trials, exp / "backends" / name, test, test / "out")
            row[name] = round(100 * json.loads((test / "out/results.json").read_text())["eer"], 2)
        print(condition, row, flush=True)


def int8(work):
    found, cost = results(
        work, "int8", "--data", EVAL, "--extractor", work / "exp/ecapa/extractor", "--precision", "int8"
    )
    show("int8", found, cost)
    exact, rough = (list(vectors(work / "exp" / tag / "embedding.scp").values()) for tag in ("ecapa", "int8"))
    print(f"lowest cosine to float32: {cosine(exact, rough).min():.5f}")


if __name__ == "__main__":
    run_parts(ecapa, robustness, int8)
