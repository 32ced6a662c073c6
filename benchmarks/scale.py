"""Shared work, reruns, and the recipe's own bookkeeping at VoxCeleb2's size.

python -m benchmarks.scale WORK [sharing] [reruns] [bookkeeping]
"""

import os
import re
import shutil
import subprocess
import sys
from itertools import islice

import numpy as np

from benchmarks.measure import campplus, measure, median, published_ecapa, run_parts
from tests.peers.places import ROOT, SHARED
from tests.support import write_audio

CLIP_SAMPLES = 960
# Stands in for run.pl, and notes the peak memory of the largest job.
LAUNCHER = """#!{python}
import resource, subprocess, sys, time
started = time.time()
status = subprocess.call([{run_pl!r}, *sys.argv[1:]])
print("jobs:", time.time() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9)
sys.exit(status)
"""


def corpus_copy(folder):
    shutil.copytree(SHARED / "speechocean/eval", folder, copy_function=shutil.copyfile).chmod(0o755)
    return folder


def sharing(work):
    """What the cache saves, as a share of the first run of the published ECAPA on speechocean/eval."""
    shutil.rmtree(work := work / "sharing", ignore_errors=True)
    audio = corpus_copy(work / "audio")

    def run(*words, data=audio):
        return measure(ROOT / "run.sh", "--work", work, "--data", data, "--extractor", published_ecapa(), *words)

    def after_chmod(turn):
        subprocess.run(["chmod", "-R", "g+w" if turn % 2 else "g-w", work], check=True)
        return run()

    published_ecapa()
    print("ECAPA, the first run:", first := run())
    cases = {
        "a second tag": lambda turn: run("--tag", f"tag{turn}"),
        "after chmod -R of the corpus and the work folder": after_chmod,
        "a copied corpus": lambda turn: run(data=corpus_copy(work / f"copy{turn}")),
    }
    for name, case in cases.items():
        cost = sorted(map(case, range(3)))[1]
        print(f"{name}: {cost}, {cost.seconds / first.seconds:.2f} of the first run", flush=True)


def reruns(work):
    shutil.rmtree(work := work / "reruns", ignore_errors=True)
    audio = corpus_copy(work / "audio")
    fresh = iter(sorted(SHARED.glob("speechocean/train/*/*")))
    model = campplus()

    def run():
        return measure(ROOT / "run.sh", "--work", work, "--data", audio, "--extractor", model)

    def with_new_utterances():
        (audio / "new").mkdir(exist_ok=True)
        for path in islice(fresh, 6):
            shutil.copyfile(path, audio / "new" / path.name)
        return run()

    print("CAM++ on speechocean/eval, the first run:", run())
    print("nothing changed:", median(run))
    cost = median(with_new_utterances)
    print("6 new utterances:", cost, re.findall(r"\w+: \d+ computed", cost.output))


def write_clips(root, count):
    """A file of its own for each: 60 ms of noise, in folders as VoxCeleb2 has them."""
    rng = np.random.default_rng(0)
    template = write_audio(root.with_name("template.wav"), np.zeros(CLIP_SAMPLES)).read_bytes()
    for index in range(count):
        folder = root / f"id{index // 170:05}" / f"video{index // 10:06}"
        if index % 10 == 0:
            folder.mkdir(parents=True)
        samples = rng.integers(-3000, 3000, CLIP_SAMPLES, "<i2").tobytes()
        (folder / f"{index:07}.wav").write_bytes(template[: -len(samples)] + samples)


def bookkeeping(work):
    """Stages 0 to 4 on made-up utterances, whose vectors have 192 dimensions."""
    work /= "bookkeeping"
    for count in (100_000, 1_000_000):
        shutil.rmtree(work, ignore_errors=True)
        write_clips(work / "audio", count)
        (work / "mfcc.conf").write_text("--num-mel-bins=97\n--num-ceps=97\n--frame-length=50\n--frame-shift=5\n")
        (launcher := work / "run.pl").write_text(
            LAUNCHER.format(python=sys.executable, run_pl=str(ROOT / "utils/run.pl"))
        )
        launcher.chmod(0o755)
        model = "--extractor", "mfcc-stats", "--mfcc-config", work / "mfcc.conf", "--vad", "true"
        words = "--work", work, "--data", work / "audio", "--cmd", launcher, "--stop-stage", 4
        command = ROOT / "run.sh", *model, *words
        user_before = os.times().children_user
        cost = measure(*command)
        user_seconds = os.times().children_user - user_before
        seconds, gigabytes = np.array(re.findall(r"jobs: (\S+) (\S+)", cost.output), float).T
        print(
            f"{count} utterances: {cost.seconds - seconds.sum():.0f} s outside the jobs and {seconds.sum():.0f} s in",
            f"them, {user_seconds:.0f} s of user CPU time in all, {cost.gigabytes:.2f} GB;",
            f"the jobs of each step take {gigabytes.round(2).tolist()} GB; a rerun {measure(*command)}",
            flush=True,
        )
    shutil.rmtree(work)


if __name__ == "__main__":
    run_parts(sharing, reruns, bookkeeping)
