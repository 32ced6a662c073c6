"""Kaldi's x-vector networks at their full sizes, beside nnet3-xvector-compute: one core each, whole processes.

python -m benchmarks.xvector WORK [recipes] [one_length]
"""

import numpy as np

from benchmarks.measure import apart, compare, measure, median, run_parts
from tests.peers import kaldi, nnet3
from tests.peers.places import ROOT, SHARED
from tests.support import cosine, data_dir, table, vectors, wav_copy

KINDS = ("plain", "extended", "factorised")
WIDTH, SHORTEST = 512, 40
FRAMES = 300


def network(work, kind):
    folder = work / kind
    return folder if folder.exists() else apart(_make, folder, kind)


def _make(folder, kind):
    return nnet3.make(folder, nnet3.KINDS[kind], WIDTH, shortest=SHORTEST)


def features(work):
    """Kaldi's, of every other utterance of speechocean/eval."""
    if not (work / "data/vad.scp").exists():
        conf = network(work, "plain") / "conf"
        data = wav_copy(sorted(SHARED.glob("speechocean/eval/*/*"))[::2], work)
        kaldi.run(kaldi.features(data, conf / "mfcc.conf", conf / "vad.conf"))
    return work / "data"


def beside_kaldi(title, model, data):
    theirs = measure(*kaldi.shell(nnet3.extract(model, data, model / "kaldi")), cores=1, env=kaldi.environment())
    wanted = np.stack(list(vectors(model / "kaldi/xvector.scp").values()))
    for precision in ("float32", "int8"):
        words = "--nj", 1, "--force", "true", "--precision", precision, model, data, model / precision
        ours = median(lambda: measure(ROOT / "sid/nnet3/xvector/extract_xvectors.sh", *words, cores=1))
        found = np.stack(list(vectors(model / precision / "xvector.scp").values()))
        lowest = cosine(found - wanted.mean(0), wanted - wanted.mean(0)).min()
        compare(f"{title}, {precision}, lowest cosine less the mean {lowest:.6f}", ours, theirs, "Kaldi")


def recipes(work):
    for kind in KINDS:
        beside_kaldi(kind, network(work, kind), features(work))


def one_length(work):
    """Kaldi at its best: it compiles the network anew for each length, and here there is one."""
    data = features(work)
    feats = table(data / "feats.scp")
    cuts = {
        f"{utt}-{start:04}": f"{feats[utt]}[{start}:{start + FRAMES - 1}]"
        for utt, frames in vectors(data / "vad.scp").items()
        for start in range(0, len(frames) - FRAMES, 100)
    }
    (work / "voiced").write_text(f"[ {'1 ' * FRAMES}]\n")
    folder = data_dir(
        work / "one_length",
        feats_scp=[f"{utt} {place}" for utt, place in cuts.items()],
        vad_scp=[f"{utt} {work}/voiced" for utt in cuts],
        spk2utt=[" ".join(["all", *cuts])],
    )
    beside_kaldi(f"plain, {len(cuts)} cuts of {FRAMES} frames", network(work, "plain"), folder)


if __name__ == "__main__":
    run_parts(recipes, one_length)
