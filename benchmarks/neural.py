"""Neural extraction on speechocean/eval with all cores, beside each peer's one-by-one loop. Whole processes.

python -m benchmarks.neural WORK [ecapa] [onnx]
"""

import shutil
import sys

from benchmarks.measure import apart, campplus, compare, measure, published_ecapa, run_parts
from tests.peers.places import ROOT, SHARED
from tests.support import cosine, vectors

EVAL = SHARED / "speechocean" / "eval"


def loop(peer, model):
    """The peer's side, run as `python -m benchmarks.neural --loop PEER MODEL`."""
    from tests.peers import models

    if peer == "speechbrain":
        encode = models.speechbrain_encoder(model)
    else:
        import onnxruntime

        session = onnxruntime.InferenceSession(model)
        encode = lambda samples: session.run(None, {"feature": models.makers_fbank(samples, "3d-speaker").numpy()})  # noqa: E731
    for path in sorted(EVAL.glob("*/*")):
        encode(models.read(path))


def ours(work, tag, model, *words, data=EVAL):
    shutil.rmtree(work / tag, ignore_errors=True)
    places = "--work", work / tag, "--tag", "t", "--data", data
    return measure(ROOT / "run.sh", *places, "--extractor", model, "--vad", "false", "--stop-stage", 4, *words)


def as_on_the_hub(work):
    from tests.peers import models

    return models.loadable(models.published_ecapa(), work)


def ecapa(work):
    model = published_ecapa()
    theirs = measure(sys.executable, "-m", "benchmarks.neural", "--loop", "speechbrain", apart(as_on_the_hub, work))
    for precision in ("float32", "int8"):
        compare(
            f"ECAPA, {precision}",
            ours(work, precision, model, "--precision", precision),
            theirs,
            "SpeechBrain",
        )
    exact, rough = (list(vectors(work / tag / "exp/t/embedding.scp").values()) for tag in ("float32", "int8"))
    print(f"lowest cosine of int8 to float32: {cosine(exact, rough).min():.5f}")


def onnx(work):
    model = campplus()
    compare(
        "CAM++",
        ours(work, "onnx", model),
        measure(sys.executable, "-m", "benchmarks.neural", "--loop", "onnx", model),
        "an onnxruntime loop",
    )


if __name__ == "__main__":
    loop(*sys.argv[2:]) if sys.argv[1] == "--loop" else run_parts(ecapa, onnx)
