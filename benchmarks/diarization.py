"""Diarization on all cores, beside release 0.1.0, Senko and pyannote.audio.

python -m benchmarks.diarization WORK [real] [synthetic] [counts] [calls] [linking] [hour] [ten_hours]

The peers are installed into WORK with pip, and the release is taken from git.
"""

import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import soundfile

from benchmarks.measure import campplus, compare, measure, published_ecapa, run_parts
from tests.peers.conversations import assemble, played_again, speaker_counts, with_guest
from tests.peers.places import ROOT, SHARED
from tests.support import write_audio
from voxstage.corpus.rttm import read_rttm
from voxstage.diarization.scoring import Scoring
from voxstage.diarization.segmentation import DEFAULT_MODEL, find_segmentation_model

RELEASE = "86b1b80"
MODELS = {"CAM++": campplus, "ECAPA": published_ecapa}
SOURCES = ("chapters/eval", "speechocean/eval", "librispeech")  # none of their speakers was tuned on
PEERS = {"senko": "senko==0.2.2", "pyannote": "pyannote.audio==4.2.0"}


def install(work, name):
    """Only what this environment lacks goes into the folder. Returns an environment that finds it."""
    if not (work / name).exists():
        pip = sys.executable, "-m", "pip", "install"
        measure(*pip, "--dry-run", "--report", work / "report.json", PEERS[name])
        missing = [item["metadata"] for item in json.loads((work / "report.json").read_text())["install"]]
        measure(*pip, "--no-deps", "--target", work / name, *(f"{item['name']}=={item['version']}" for item in missing))
    return os.environ | {"PYTHONPATH": str(work / name)}


def audio(folder):
    return sorted(folder.glob("audio/*"))


def ours(folder, model, *options, force=True):
    """The cost, and the RTTM file."""
    out = folder / f"voxstage {model}"
    script = ROOT / "steps/diarize.sh", "--force", str(force).lower()
    return measure(*script, *options, MODELS[model](), folder / "audio", out), out / "rttm"


def released(work, folder, model):
    if not (work / "release").exists():
        (work / "release").mkdir()
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "x", "-C", work / "release"], input=archive, check=True)
    out = folder / f"release {model}.rttm"
    command = sys.executable, "-c", "from voxstage.cli.main import main; main()", "diarize", *audio(folder)
    env = os.environ | {"PYTHONPATH": str(work / "release/src"), "VOXSTAGE_RECIPE": str(work / "release")}
    return measure(*command, "--extractor", MODELS[model](), "--out", out, env=env), out


def peer(work, name, *words):
    return measure(sys.executable, "-m", "benchmarks.diarizers", name, *words, env=install(work, name))


def senko(work, folder):
    return peer(work, "senko", folder / "senko.rttm", *audio(folder)), folder / "senko.rttm"


def rates(folder, rttm, collar=0.25):
    uem = folder / "reference.uem"
    reference = Scoring(folder / "reference.rttm", uem if uem.exists() else None, collar).load()
    found = read_rttm(rttm)
    return reference.measure({name: found.get(name, []) for name in reference.recordings}).overall.rates()


def report(name, folder, rttm):
    truth = speaker_counts(folder / "reference.rttm")
    right = sum(truth[recording] == count for recording, count in speaker_counts(rttm).items())
    parts = ", ".join(f"{part} {100 * rate:.1f}" for part, rate in rates(folder, rttm).items())
    strict = 100 * rates(folder, rttm, 0)["der"]
    print(f"  {name}: {parts}; der without a collar {strict:.1f}; count right in {right} of {len(truth)}", flush=True)


def together(folder, parts):
    """One set from several."""
    for part in parts:
        for path in [*part.glob("*.flac"), *audio(part)]:
            write_audio(folder / f"audio/{path.stem}.wav", *soundfile.read(path, dtype="int16"))
    for name in ("reference.rttm", "reference.uem"):
        if (parts[0] / name).exists():
            (folder / name).write_text("".join((part / name).read_text() for part in parts))
    return folder


def from_each_source(folder, make):
    """`make` takes a source, a folder and the options for its seed."""
    parts = [make(SHARED / source, folder / str(seed), "--seed", seed) for seed, source in enumerate(SOURCES, 100)]
    return together(folder, parts)


def real(work):
    folder = together(work / "real", [SHARED / "meetings", SHARED / "conversations"])
    print("meetings and conversations")
    for model, extractor in MODELS.items():
        report(f"voxstage, {model}", folder, ours(folder, model)[1])
        report(f"0.1.0, {model}", folder, released(work, folder, model)[1])
        settings = folder / f"pyannote {model}"
        peer(work, "pyannote", settings, find_segmentation_model(DEFAULT_MODEL), extractor(), *audio(folder))
        best = min(settings.glob("*.rttm"), key=lambda rttm: rates(folder, rttm)["der"])
        strict = min(settings.glob("*.rttm"), key=lambda rttm: rates(folder, rttm, 0)["der"])
        for rttm in dict.fromkeys([settings / "threshold=0.7,size=12,pause=0.0.rttm", best, strict]):
            report(f"pyannote, {model}, {rttm.stem}", folder, rttm)
    report("Senko, CAM++", folder, senko(work, folder)[1])


def talks(source, folder, *seed):
    """Two to five people and a guest, with overlap, rooms and real noises."""
    return assemble(source, folder, 4, 90, (2, 5), "--guests", 1, "--noise", SHARED / "noise", *seed)


def synthetic(work):
    folder = from_each_source(work / "synthetic", talks)
    print("synthetic conversations")
    for model in MODELS:
        report(f"voxstage, {model}", folder, ours(folder, model)[1])
        report(f"0.1.0, {model}", folder, released(work, folder, model)[1])
    report("Senko, CAM++", folder, senko(work, folder)[1])


def counts(work):
    kinds = {
        "played again": lambda source, folder, *seed: played_again(source, folder, 10, *seed),
        "a guest": lambda source, folder, *seed: with_guest(source, folder, 10, *seed),
        "alone": lambda source, folder, *seed: assemble(source, folder, 10, 40, 1, "--noise", SHARED / "noise", *seed),
    }
    for kind, make in kinds.items():
        folder = from_each_source(work / kind, make)
        print(kind)
        for model in MODELS:
            report(f"voxstage, {model}", folder, ours(folder, model)[1])
        report("0.1.0, CAM++", folder, released(work, folder, "CAM++")[1])


def calls(work):
    for loss in ("inf", 25, 15):
        options = "--crosstalk", loss, "--telephone", 1, "--reverberation", 0, "--min-snr", 20, "--overlap", 0.4
        folder = from_each_source(
            work / f"calls {loss}", lambda source, folder, *seed: assemble(source, folder, 4, 40, 2, *options, *seed)
        )
        report(f"calls, crosstalk {loss} dB, CAM++", folder, ours(folder, "CAM++")[1])


def linking(work):
    """Of all pairs of speakers in different conversations, by whom each speaker mostly is."""
    folder = from_each_source(work / "synthetic", talks)
    reference = read_rttm(folder / "reference.rttm")
    for model in MODELS:
        speakers = {}
        for name, turns in read_rttm(ours(folder, model, "--link", force=False)[1]).items():
            for turn in turns:
                for true in reference[name]:
                    shared = max(0, min(turn.end, true.end) - max(turn.start, true.start))
                    speakers.setdefault((name, turn.speaker), Counter())[true.speaker] += shared
        recordings, labels = map(np.array, zip(*speakers, strict=True))
        people = np.array([shares.most_common(1)[0][0] for shares in speakers.values()])
        apart = recordings[:, None] < recordings
        linked = apart & (labels[:, None] == labels)
        same = apart & (people[:, None] == people)
        print(f"linking, {model}: {(linked & same).sum()} right of {linked.sum()} linked and {same.sum()} true pairs")


def the_hour(work):
    return assemble(SHARED / "librispeech", work / "hour", 1, 3600, 6, "--reverberation", 0, "--min-snr", 25)


def hour(work):
    folder = the_hour(work)
    cost, rttm = ours(folder, "CAM++")
    theirs, their_rttm = senko(work, folder)
    compare("an hour, CAM++", cost, theirs, "Senko")
    report("voxstage", folder, rttm)
    report("Senko", folder, their_rttm)
    print("again with --num-speakers 4:", ours(folder, "CAM++", "--num-speakers", 4, force=False)[0])
    cost, rttm = ours(folder, "ECAPA")
    report(f"ECAPA, {cost}", folder, rttm)


def ten_hours(work):
    """The hour, ten times over."""
    [once] = audio(the_hour(work))
    (work / "ten/audio").mkdir(parents=True, exist_ok=True)
    with soundfile.SoundFile(work / "ten/audio/talk.wav", "w", 16000, 1) as sound:
        for _ in range(10):
            for block in soundfile.blocks(once, 2**20, dtype="int16"):
                sound.write(block)
    cost, rttm = ours(work / "ten", "CAM++")
    print(f"ten hours, CAM++: {cost}; speakers {speaker_counts(rttm)}")


if __name__ == "__main__":
    run_parts(real, synthetic, counts, calls, linking, hour, ten_hours)
