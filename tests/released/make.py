"""How the files beside this one were made, from synthetic speech. They are never made again.

It ran on commit 86b1b80, from an empty folder: `python make.py CHECKOUT OUT`. `answers.json` holds what that
commit computed from those files. A later release adds a folder of its own when it changes a format.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import soundfile

import voxstage
from voxstage.corpus.synthetic import RATE, utterance

NETWORK = "--channels=16 --bottleneck=8 --res2net-scale=2 --embedding-dim=16 --epochs=1000 --max-steps=40"
NETWORK += " --batch-size=16 --chunk-frames=50 --learning-rate=0.01 --speeds=1 --num-processes=1"
MODEL_FILES = shutil.ignore_patterns("log", "examples", ".*")


def write_voices(folder, speakers, clips):
    for speaker in speakers:
        Path(folder, f"s{speaker}").mkdir(parents=True)
        for clip in clips:
            soundfile.write(f"{folder}/s{speaker}/{clip}.wav", utterance(speaker, clip), RATE)


def lines(path):
    return [line.split() for line in Path(path).read_text().splitlines()]


def main(checkout, out):
    def run(tag, extractor, *words):
        data = "--work", ".", "--tag", tag, "--data", "eval", "--train", "train"
        subprocess.run([checkout / "run.sh", *data, "--extractor", extractor, *words], check=True)

    write_voices("train", range(12), range(4))
    write_voices("eval", range(100, 103), range(2))
    Path("mfcc.conf").write_text("--num-ceps=10\n")
    Path("fbank.conf").write_text("--num-mel-bins=24\n")
    Path("train.conf").write_text(NETWORK.replace(" ", "\n"))
    sizes = "--num-gauss", "4", "--ivector-dim", "8"
    run("ivector", "ivector", "--mfcc-config", "mfcc.conf", *sizes, "--backend", "plda", "--score-norm", "as-norm")
    for kind in ("ecapa", "xvector"):
        run(kind, f"train-{kind}", "--mfcc-config", "fbank.conf", "--train-config", "train.conf")
    run("lid", "exp/ivector/extractor", "--task", "lid")
    for kind in ("ivector", "ecapa", "xvector"):
        shutil.copytree(f"exp/{kind}/extractor", out / kind, ignore=MODEL_FILES)
    shutil.copytree("exp/ivector/backend", out / "backend")
    shutil.copytree("exp/lid/backend", out / "language_backend")
    export = f"from voxstage.cli.main import dispatch; dispatch(['export', 'exp/ecapa/extractor', '{out}/ecapa.onnx'])"
    subprocess.run([sys.executable, "-c", export], check=True)

    clips = sorted(map(str, Path("eval").glob("*/*")))
    answers = {"models": {}, "stores": {}}
    for name in ("ivector", "ecapa", "xvector", "ecapa.onnx"):
        model = voxstage.load(out / name)
        answers["models"][name] = {"fingerprint": model.fingerprint, "vector": model.embed_files(clips[:1])[0].tolist()}
    for name, extractor in {"ivector.db": "exp/ivector/extractor", "mfcc-stats.db": "mfcc-stats"}.items():
        store = voxstage.Store(out / name, extractor)
        store.enroll("Ann", clips[:1])
        store.enroll("Zoë", clips[2:4])
        store.calibrate("train", far=0.05)
        answers["stores"][name] = {"speakers": store.speakers(), "matches": store.identify(clips)}
    answers["scores"] = lines("exp/ivector/scores")
    answers["llr"] = lines("exp/ivector/llr")
    answers["language_scores"] = lines("exp/lid/scores")
    (out / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
