"""A store that was calibrated on clean speech, on audio as it really comes; and the speech detector.

python -m benchmarks.conditions WORK [campplus_store] [ecapa_store] [detector]
"""

import json
import shutil
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy.signal import butter, sosfilt

from benchmarks.measure import campplus, measure, published_ecapa, run_parts
from tests.peers.places import ROOT, SHARED
from tests.support import table, write_audio
from voxstage.corpus.sources import read_corpus
from voxstage.enrolment.calibration import Calibration, Sample
from voxstage.enrolment.decisions import Decider, Gallery
from voxstage.extractors.registry import ModelOptions, find_model
from voxstage.jobs.cache import Cache
from voxstage.jobs.cached_map import Context
from voxstage.jobs.options import Jobs
from voxstage.pipeline.calibration import calibration_samples
from voxstage.pipeline.outcome import AudioOptions
from voxstage.scoring.means import unit_length
from voxstage.scoring.vectors import Vectors
from voxstage.speech.conditions import Conditions, measure_conditions

RATE = 16000
CLIPS, ENROLLED_CLIPS = 7, 3  # of each speaker
ENROLLED, IMPOSTORS = 16, 16  # speakers; the other 26 calibrate
SPLITS = 40
SAME = ("clean", "padded", "8kHz", "telephone", "clipped", "noisy", "hiss")
MIXED = [*(("clean", name) for name in SAME[1:]), ("8kHz", "clean"), ("noisy", "clean"), ("noisy", "8kHz")]


def speakers():
    """An even spread of each LibriSpeech reader's clips. Those that come first are enrolled."""
    folders = [*SHARED.glob("chapters/*/*/"), *SHARED.glob("librispeech/*/")]
    for folder in sorted(folders):
        files = sorted(folder.rglob("*.flac"))
        yield folder.name, [files[index] for index in np.unique(np.linspace(0, len(files) - 1, CLIPS).astype(int))]


def degraded(speech, noise, rng):
    """By other code than the calibration's, and with other kinds of noise. Each as samples and their rate."""

    def mixed(sound, snr):
        return sound * np.sqrt(np.mean(speech**2) / np.mean(sound**2) / 10 ** (snr / 10))

    tone = mixed(sosfilt(butter(1, 400, fs=RATE, output="sos"), rng.normal(size=len(speech) + 10 * RATE)), 30)
    band = sosfilt(butter(4, (300, 3400), "bandpass", fs=RATE, output="sos"), speech)
    return {
        "clean": (speech, RATE),
        "padded": (np.pad(speech, 5 * RATE) + tone, RATE),
        "8kHz": (soxr.resample(speech, RATE, 8000), 8000),
        "telephone": (soxr.resample(band, RATE, 8000), 8000),
        "clipped": (speech / np.abs(speech).max() * 10, RATE),
        "noisy": (speech + mixed(np.resize(noise, len(speech)), 10), RATE),
        "hiss": (speech + mixed(rng.normal(size=len(speech)), 10), RATE),
    }


def noises():
    sounds = (soundfile.read(path, always_2d=True) for path in sorted(SHARED.glob("noise/*")))
    return [soxr.resample(sound.mean(1), rate, RATE) for sound, rate in sounds]


def write_conditions(folder):
    rng, sounds = np.random.default_rng(0), noises()
    for speaker, files in speakers():
        for index, path in enumerate(files):
            speech = soundfile.read(path)[0][: 5 * RATE]
            for name, (samples, rate) in degraded(speech, sounds[rng.integers(len(sounds))], rng).items():
                subtype = "ULAW" if name == "telephone" else "PCM_16"
                write_audio(folder / name / speaker / f"{index}.wav", samples.clip(-1, 1), rate, subtype=subtype)


def heard(work, model, name):
    """A condition's vectors, with what a store would measure of each clip."""
    folder = work / "exp" / Path(model).name / name
    measure(ROOT / "steps/extract_embeddings.sh", "--cache", work / "cache", model, work / "audio" / name, folder)
    vectors, files = Vectors.read(folder), table(folder / "utt2file")
    conditions = []
    for utt in vectors.ids:
        samples, rate = soundfile.read(files[utt], dtype="float32")
        conditions.append(measure_conditions(soxr.resample(samples, rate, RATE), RATE))
    is_enrolled = np.array([int(utt.rpartition("-")[2]) < ENROLLED_CLIPS for utt in vectors.ids])
    return Sample(unit_length(vectors.matrix), vectors.speakers, np.array(conditions)), is_enrolled


def rows_of(sample, rows):
    return Sample(*(part[rows] for part in sample))


def outcomes(calibration, enrolment, probes, enrolled, impostors):
    """The shares of impostors who are named, of true probes that are named rightly, and of all that are undecided."""
    clips = rows_of(enrolment[0], enrolment[1] & np.isin(enrolment[0].speakers, enrolled))
    firsts = np.sort(np.unique(clips.speakers, return_index=True)[1])
    gallery = Gallery(clips.speakers[firsts].tolist(), firsts, clips.vectors, clips.conditions)
    decider = Decider(gallery, calibration, "mean", None)
    false, true = (
        rows_of(probes[0], rows)
        for rows in (np.isin(probes[0].speakers, impostors), ~probes[1] & np.isin(probes[0].speakers, enrolled))
    )
    wrong, right = (
        [decider.decide(vector, Conditions(*measured)) for vector, _, measured in zip(*side, strict=True)]
        for side in (false, true)
    )
    return (
        np.mean([bool(match.accepted) for match in wrong]),
        np.mean(
            [bool(match.accepted) and match.name == name for match, name in zip(right, true.speakers, strict=True)]
        ),
        np.mean([match.accepted is None for match in wrong + right]),
    )


def store(work, model):
    """All speakers go through the calibration's own code once. Each split then uses only its calibration speakers."""
    if not (work / "audio").exists():
        write_conditions(work / "audio")
    clean = work / "audio/clean"
    context = Context(Cache.find(work, root=work / "cache"), work / "log", Jobs())
    samples = calibration_samples(find_model(model, ModelOptions()), clean, read_corpus(clean), AudioOptions(), context)
    sets = {name: heard(work, model, name) for name in SAME}
    pairs = [*zip(SAME, SAME, strict=True), *MIXED]
    rng, found = np.random.default_rng(0), []
    for _ in range(SPLITS):
        enrolled, impostors, others = np.split(
            rng.permutation(np.unique(samples[""].speakers)), [ENROLLED, ENROLLED + IMPOSTORS]
        )
        own = {name: rows_of(sample, np.isin(sample.speakers, others)) for name, sample in samples.items()}
        calibration = Calibration.fit(own, 0.01)
        found.append([outcomes(calibration, sets[left], sets[right], enrolled, impostors) for left, right in pairs])
    print(f"{Path(model).name}: enrolment, probes, % of impostors named, % of true probes named, % undecided")
    for (left, right), shares in zip(pairs, 100 * np.mean(found, axis=0), strict=True):
        print(f"  {left:10} {right:10} {shares[0]:5.2f} {shares[1]:5.1f} {shares[2]:5.1f}", flush=True)


def campplus_store(work):
    store(work, campplus())


def ecapa_store(work):
    store(work, published_ecapa())


def detector(work):
    for name in ("noise", "digits8k", "chapters", "speechocean", "librispeech", "languages", "meetings"):
        files = [path for path in (SHARED / name).rglob("*") if path.suffix in (".flac", ".wav", ".ogg")]
        lines = [f"{index} {path}\n" for index, path in enumerate([*files, next(SHARED.glob("librispeech/*/*"))])]
        (work / f"{name}.scp").write_text("".join(lines))  # with one clip of speech, or there would be no result
        measure(ROOT / "steps/extract_embeddings.sh", "mfcc-stats", work / f"{name}.scp", work / "exp" / name)
        print(f"{name}: {len(table(work / 'exp' / name / 'skipped'))} of {len(files)} clips are skipped", flush=True)
    for model in (campplus(), published_ecapa()):
        for data in ("speechocean/eval", "chapters/eval"):
            for vad in ("false", "auto"):
                shutil.rmtree(work / "fresh", ignore_errors=True)
                words = "--work", work / "fresh", "--tag", "t", "--data", SHARED / data, "--extractor", model
                cost = measure(ROOT / "run.sh", *words, "--vad", vad)
                results = json.loads((work / "fresh/exp/t/results.json").read_text())
                rates = [f"{100 * part['eer']:.3f} %" for part in (results, results["across_recordings"]) if part]
                print(
                    f"{Path(model).name}, {data}, --vad {vad}: EER {', across chapters '.join(rates)}; {cost}",
                    flush=True,
                )


if __name__ == "__main__":
    run_parts(campplus_store, ecapa_store, detector)
