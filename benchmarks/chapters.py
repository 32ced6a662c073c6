"""Verification where the two clips of a target come from different recordings: LibriSpeech's chapters.

python -m benchmarks.chapters WORK [pretrained] [statistics] [ivector] [ecapa] [degraded_tests] [int8]
    [xvector] [adaptation] [cohort]
"""

import json

import numpy as np
import soundfile

from benchmarks.conditions import degraded, noises
from benchmarks.measure import campplus, measure, published_ecapa, run_parts
from benchmarks.scoring import results
from tests.peers.places import ROOT, SHARED
from tests.support import cosine, table, vectors, write_audio

TRAIN, EVAL, STEPS = SHARED / "chapters/train", SHARED / "chapters/eval", ROOT / "steps"


def system(work, tag, *words):
    found, cost = results(work, tag, "--train", TRAIN, "--data", EVAL, "--extractor", *words)
    low, high = found["across_recordings"]["intervals"]["eer"]
    print(f"{tag} ({cost}): default {found['backend']}, across chapters from {100 * low:.1f} to {100 * high:.1f} %")
    for one in found["systems"]:
        print(f"  {one['backend']:20} all {100 * one['eer']:5.2f}, across {100 * one['across_recordings']['eer']:5.2f}")


def pretrained(work):
    system(work, "campplus", campplus())
    system(work, "published-ecapa", published_ecapa())


def statistics(work):
    system(work, "mfcc-stats", "mfcc-stats")


def ivector(work):
    system(work, "ivector", "ivector")


def ecapa(work):
    system(work, "train-ecapa", "train-ecapa")


def degraded_tests(work):
    """The network of the part `ecapa`, with a clean enrolment side and a degraded test side, across chapters."""
    exp, sounds, rng = work / "exp/train-ecapa", noises(), np.random.default_rng(0)
    for path in sorted(EVAL.rglob("*.flac")):
        versions = degraded(soundfile.read(path)[0], sounds[rng.integers(len(sounds))], rng)
        for name in ("noisy", "telephone"):
            samples, rate = versions[name]
            write_audio(work / name / path.relative_to(EVAL), samples.clip(-1, 1), rate)
    speakers = table(exp / "utt2spk")
    pairs = ((a, b) for a in speakers for b in speakers if a < b)
    (trials := work / "trials").write_text("".join(f"{int(speakers[a] == speakers[b])} {a} {b}\n" for a, b in pairs))
    for name in ("noisy", "telephone"):
        measure(STEPS / "extract_embeddings.sh", exp / "extractor", work / name, test := exp / name)
        sides = "--trials", trials, "--enroll", exp / "embedding.scp"
        backends = "cosine", "cosine_as-norm", "plda_as-norm"
        print(name, {kind: across_chapters(exp / "backends" / kind, test, *sides) for kind in backends}, flush=True)


def int8(work):
    results(work, "int8", "--data", EVAL, "--extractor", work / "exp/train-ecapa/extractor", "--precision", "int8")
    exact, rough = (list(vectors(work / "exp" / tag / "embedding.scp").values()) for tag in ("train-ecapa", "int8"))
    print(f"int8: the lowest cosine to float32 is {cosine(exact, rough).min():.5f}")


def xvector(work):
    system(work, "train-xvector", "train-xvector")


def across_chapters(backend, exp, *options):
    measure(STEPS / "score.sh", *options, backend, exp, exp / "out")
    return f"{100 * json.loads((exp / 'out/results.json').read_text())['across_recordings']['eer']:.2f}"


def of_another_domain(work, name, model):
    """Trained on speechocean, with vectors of chapters/eval, and of chapters/train in `domain`."""
    tag = f"speechocean-{name}"
    results(work, tag, "--train", SHARED / "speechocean/train", "--data", EVAL, "--extractor", model)
    exp = work / "exp" / tag
    measure(STEPS / "extract_embeddings.sh", exp / "extractor", TRAIN, exp / "domain")
    return exp


def adaptation(work):
    for name, model in (("mfcc-stats", "mfcc-stats"), ("campplus", campplus()), ("ivector", "ivector")):
        exp = of_another_domain(work, name, model)
        adapt = STEPS / "adapt_plda.sh", exp / "domain", exp / "backends/plda"
        measure(*adapt, exp / "adapted")
        measure(adapt[0], "--within-covar-scale", 0.75, *adapt[1:], exp / "as_kaldi")
        rates = {backend: across_chapters(exp / backend, exp) for backend in ("backends/plda", "as_kaldi", "adapted")}
        print(name, rates, flush=True)


def cohort(work):
    """AS-norm after a PLDA, with a cohort of its own training speakers and with one of others."""
    results(work, "campplus", "--train", TRAIN, "--data", EVAL, "--extractor", campplus())
    exp = work / "exp/campplus"
    measure(STEPS / "extract_embeddings.sh", exp / "extractor", SHARED / "librispeech", exp / "others")
    measure(STEPS / "make_cohort.sh", exp / "others", exp / "backends/plda", exp / "other_cohort")
    backends = "backends/plda", "backends/plda_as-norm", "other_cohort"
    print({backend: across_chapters(exp / backend, exp) for backend in backends})


if __name__ == "__main__":
    run_parts(pretrained, statistics, ivector, ecapa, degraded_tests, int8, xvector, adaptation, cohort)
