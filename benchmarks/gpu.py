"""The CUDA paths beside the CPU's on one machine: whether they agree, and how long they take.

python -m benchmarks.gpu WORK [networks] [ivectors] [training]

Without Kaldi, copy WORK/plain from a run of benchmarks.xvector.
"""

import json
import time

import numpy as np

from benchmarks.measure import measure, run_parts
from benchmarks.xvector import network
from tests.peers.places import ROOT, SHARED
from tests.support import cosine, vectors

TRAIN, EVAL = SHARED / "speechocean/train", SHARED / "speechocean/eval"
DEVICES = ("cpu", "cuda")
REPEATS = 5


def lowest_cosine(found, wanted):
    found, wanted = np.array(list(found)), np.array(list(wanted))
    return f"lowest cosine less the mean {cosine(found - wanted.mean(0), wanted - wanted.mean(0)).min():.6f}"


def networks(work):
    """The networks alone, with seeded weights, once they are loaded and warm."""
    from tests.peers import models
    from voxstage.extractors.registry import ModelOptions, open_model

    clips = [models.read(path) for path in sorted(EVAL.glob("*/*"))]
    folders = {"Kaldi's x-vector": network(work, "plain"), "WavLM, tiny": models.seeded_wavlm(work / "wavlm")[0]}
    for name, width in {"ecapa": 1024, "xvect": 512, "resnet": 32}.items():
        (work / name).mkdir(exist_ok=True)
        folders[f"SpeechBrain's {name}"] = models.seeded_speechbrain(work / name, name, width, clips[:8])
    for title, folder in folders.items():
        model = open_model(folder, ModelOptions())
        inputs = [model.prepare(*model.front_end.analyse(np.asarray(clip))) for clip in clips]
        seconds = REPEATS * model.front_end.seconds(sum(map(len, inputs)))
        results, speeds = {}, {}
        for device in DEVICES:
            results[device] = list(model.embed(inputs, device))
            started = time.perf_counter()
            list(model.embed(inputs * REPEATS, device))
            speeds[device] = round(seconds / (time.perf_counter() - started))
        print(f"{title}: times real time {speeds}; {lowest_cosine(results['cuda'], results['cpu'])}", flush=True)


def trained(work, extractor, device):
    """All of run.sh, in a work folder of its own. The model's vectors are then computed on the other device too."""
    home = work / f"{extractor}_{device}"
    words = "--work", home, "--tag", "t", "--data", EVAL, "--train", TRAIN, "--extractor", extractor
    cost = measure(ROOT / "run.sh", *words, "--device", device)
    eer = 100 * json.loads((home / "exp/t/results.json").read_text())["eer"]
    print(f"{extractor} on {device}: {cost}, EER {eer:.2f} %; {on_both(home / 'exp/t/extractor', home)}", flush=True)
    return home


def on_both(model, home):
    for device in DEVICES:
        measure(ROOT / "steps/extract_embeddings.sh", "--device", device, "--nj", 2, model, EVAL, home / device)
    return lowest_cosine(*(vectors(home / device / "embedding.scp").values() for device in DEVICES))


def ivectors(work):
    trained(work, "ivector", "cpu")
    home = trained(work, "ivector", "cuda")
    words = home / "exp/t/full_ubm/final.ubm", home / "data/t.prepared/train", home / "weights"
    options = "--use-weights", "true", "--ivector-dim", 50, "--num-iters", 3, "--device", "cuda"
    cost = measure(ROOT / "steps/train_ivector_extractor.sh", *options, *words)
    print(f"--use-weights true on cuda: {cost}; {on_both(home / 'weights', home)}", flush=True)


def training(work):
    for extractor in ("train-ecapa", "train-xvector"):
        trained(work, extractor, "cuda")


if __name__ == "__main__":
    run_parts(networks, ivectors, training)
