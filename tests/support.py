"""Running the product as a user does, and small corpora to run it on."""

import re
import subprocess
import sys
from pathlib import Path

import kaldiio
import numpy as np
import soundfile

from tests.peers.places import ROOT
from voxstage.corpus.synthetic import RATE, utterance


def run(program, *words, status=0, **options):
    """Run one of the recipe's scripts, or `voxstage`. Returns the process, with both streams in `.text`."""
    start = [Path(sys.executable).with_name("voxstage")] if program == "voxstage" else [ROOT / program]
    result = subprocess.run([*start, *map(str, words)], capture_output=True, text=True, check=False, **options)
    result.text = result.stdout + result.stderr
    assert "Traceback" not in result.text, result.text
    assert result.returncode == status, result.text
    return result


def recipe(work, data, *words, extractor="mfcc-stats", **options):
    """./run.sh, with the results in `work/exp/t`."""
    return run("run.sh", "--work", work, "--tag", "t", "--data", data, "--extractor", extractor, *words, **options)


def computed(result, step):
    """How many utterances a step computed, by its own account. It fails if the step says nothing of its work."""
    counts = re.findall(rf"{step}\w*: (\d+) computed", result.text)
    if not counts:
        script, stage = {"features": ("make_features", "1 features"), "extract": ("extract_", "3 embeddings")}[step]
        was_skipped = f"  {stage} " in result.stdout and f": {script}" not in result.stderr
        assert was_skipped or re.search(rf"{script}\w*: .* is up to date", result.stderr), result.text
    return sum(map(int, counts))


def experiment(result):
    """The folder that run.sh names in its last line."""
    return Path(re.search(r"^Results are in (.*?)(: [\w., ]+)?$", result.stdout, re.MULTILINE)[1])


def states(exp):
    """Each stage's state, as `voxstage status` gives it."""
    return [line[25:] for line in run("voxstage", "status", exp).stdout.splitlines()]


def contents(folder, pattern="**/*"):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.glob(pattern)) if path.is_file()}


def vectors(scp):
    return {key: np.array(value) for key, value in kaldiio.load_scp(str(scp)).items()}


def table(path):
    return dict(line.split(None, 1) for line in Path(path).read_text().splitlines())


def cosine(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def assert_same_vectors(found, wanted, tolerance=1e-5):
    assert list(found) == list(wanted)
    for key, vector in wanted.items():
        assert np.abs(found[key] - vector).max() <= tolerance * max(1, np.abs(vector).max()), key


def write_audio(path, samples, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def synthetic_folder(root, speakers=3, each=3, first=0):
    for speaker in range(first, first + speakers):
        for index in range(each):
            write_audio(root / f"s{speaker}" / f"{index}.wav", utterance(speaker, index))
    return root


def data_dir(root, **tables):
    """A data directory from lists of lines; `wav_scp` stands for wav.scp."""
    root.mkdir(parents=True, exist_ok=True)
    for name, lines in tables.items():
        (root / name.replace("_scp", ".scp")).write_text("".join(f"{line}\n" for line in lines))
    return root


def wav_copy(files, root):
    """Real speech as a data directory of 16-bit WAV, which Kaldi can read too."""
    for path in files:
        write_audio(root / "wav" / path.parent.name / f"{path.stem}.wav", *soundfile.read(path, dtype="int16"))
    run("local/prepare_data.sh", root / "wav", root / "data")
    return root / "data"
