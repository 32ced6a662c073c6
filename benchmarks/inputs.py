"""Memory on long recordings, and the time that a refusal takes. It needs 25 GB of disk."""

import shutil

import numpy as np
import soundfile

from benchmarks.measure import apart, measure, published_ecapa, run_parts
from tests.peers.places import ROOT, SHARED

RATE = 16000


def write_recording(folder, hours):
    folder.mkdir(parents=True, exist_ok=True)
    clips = sorted(SHARED.glob("librispeech/*/*"))[:40]
    speech = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in clips])
    frames = round(hours * 3600 * RATE)
    with soundfile.SoundFile(folder / "a.wav", "w", RATE, 1) as sound:
        for done in range(0, frames, len(speech)):
            sound.write(speech[: frames - done])


def run_sh(work, data, *words, **options):
    shutil.rmtree(work / "run", ignore_errors=True)
    return measure(ROOT / "run.sh", "--work", work / "run", "--data", data, "--stop-stage", 3, *words, **options)


def long(work):
    for hours in (1 / 60, 2, 23.9):
        apart(write_recording, work / "long", hours)
        for name, model in {"mfcc-stats": "mfcc-stats", "ECAPA": published_ecapa()}.items():
            print(f"{hours:.2f} h, {name}:", run_sh(work, work / "long", "--extractor", model), flush=True)


def limits(work):
    def refusal(*words):
        cost = run_sh(work, *words, "--extractor", "mfcc-stats", fails=True)
        assert "limit of" in cost.output, cost.output
        return cost

    apart(write_recording, work / "long", 24.1)
    print("a WAV of 24.1 h:", refusal(work / "long"), flush=True)
    line = b"1 id10270/x6uYqmx31kE/00001.wav id10270/8jEAjG6SegY/00008.wav\n"
    with (work / "trials").open("wb") as stream:
        stream.writelines([line, *[line * 100_000] * 500])
    print("50,000,001 trials in VoxCeleb's form:", refusal(SHARED / "librispeech", "--trials", work / "trials"))


if __name__ == "__main__":
    run_parts(long, limits)
