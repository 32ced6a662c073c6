"""Scoring at VoxCeleb1-E's size beside Kaldi, a search in a large store, and error rates on real speech.

python -m benchmarks.scoring WORK [trials] [search] [accuracy] [languages]
"""

import json
import time

import numpy as np

from benchmarks.measure import campplus, compare, measure, published_ecapa, run_parts
from tests.peers import kaldi
from tests.peers.places import ROOT, SHARED
from voxstage.enrolment.store import Clip, StoredModel, VectorStore
from voxstage.kaldi.archives import encode, write_vectors

TRAIN, EVAL = SHARED / "speechocean/train", SHARED / "speechocean/eval"


def made_up(folder, speakers, each, rng):
    ids = [f"id{speaker:05}-{index:03}" for speaker in range(speakers) for index in range(each)]
    voices = rng.normal(size=(speakers, 200))
    write_vectors(
        folder / "embedding.scp",
        ((utt, encode(voices[row // each] + 2 * rng.normal(size=200))) for row, utt in enumerate(ids)),
    )
    (folder / "utt2spk").write_text("".join(f"{utt} {utt[:7]}\n" for utt in ids))
    return ids


def trials(work):
    rng, steps = np.random.default_rng(0), ROOT / "steps"
    made_up(work / "train", 6000, 4, rng)
    ids = made_up(work / "test", 1250, 120, rng)
    (work / "trials").write_text(
        "".join(f"{ids[left]} {ids[right]}\n" for left, right in rng.integers(len(ids), size=(600_000, 2)))
    )
    measure(steps / "train_backend.sh", work / "train", plda := work / "plda")
    measure(steps / "make_cohort.sh", work / "train", plda, work / "as-norm")
    # Kaldi's centring and normalising are done beforehand, and not timed. Ours are.
    kaldi.run(f"""ivector-normalize-length scp:{work}/test/embedding.scp ark:- |
        ivector-subtract-global-mean {plda}/mean.vec ark:- ark:- |
        ivector-normalize-length ark:- ark:{work}/ready.ark""")
    command = f"ivector-plda-scoring {plda}/plda ark:{work}/ready.ark ark:{work}/ready.ark {work}/trials {work}/wanted"
    theirs = measure(*kaldi.shell(command), cores=1, env=kaldi.environment())
    words = steps / "score.sh", "--force", "true", "--trials", work / "trials"
    compare(
        "600,000 PLDA trials, one core", measure(*words, plda, work / "test", work / "out", cores=1), theirs, "Kaldi"
    )
    difference = np.loadtxt(work / "out/scores", usecols=2) - np.loadtxt(work / "wanted", usecols=2)
    print(f"largest difference in score: {np.abs(difference).max():.4f}")
    print("with AS-norm over 6,000:", measure(*words, work / "as-norm", work / "test", work / "out", cores=1))


def search(work):
    (work / "large.db").unlink(missing_ok=True)
    store, rng = VectorStore(work / "large.db"), np.random.default_rng(0)
    store.add(StoredModel("f", "x"), (Clip(f"p{n}", "a", 3, rng.normal(size=192)) for n in range(100_000)))
    started = time.perf_counter()
    store.search("f", rng.normal(size=(1, 192)))
    print(f"one search among 100,000 people, with opening the store: {time.perf_counter() - started:.2f} s")


def results(work, tag, *words):
    cost = measure(ROOT / "run.sh", "--work", work, "--tag", tag, *words)
    return json.loads((work / "exp" / tag / "results.json").read_text()), cost


def show(name, found, cost):
    rates = {system["backend"]: round(100 * system["eer"], 2) for system in found["systems"]}
    print(
        f"{name} ({cost}): default {found['backend']}, Cllr {found['cllr']}, "
        f"interval {found['intervals']['eer']}; EER % {rates}",
        flush=True,
    )


def accuracy(work):
    systems = {
        "mfcc-stats": ["mfcc-stats"],
        "ivector": ["ivector"],
        "campplus": [campplus()],
        "ecapa": [published_ecapa()],
    }
    for name, words in systems.items():
        show(name, *results(work, name, "--train", TRAIN, "--data", EVAL, "--extractor", *words))


def languages(work):
    for name in ("openai/whisper-tiny", "ivector"):
        found, cost = results(
            work, f"lid-{name[-4:]}", "--task", "lid", "--data", SHARED / "languages", "--extractor", name
        )
        print(
            f"{name} ({cost}):",
            {s["backend"]: (round(100 * s["accuracy"], 1), round(s["cavg"], 3)) for s in found["systems"]},
        )


if __name__ == "__main__":
    run_parts(trials, search, accuracy, languages)
