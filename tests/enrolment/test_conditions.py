"""`--far` holds whatever the audio is like, or there is no decision."""

import json
import shutil
import sqlite3

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import butter, sosfilt

import voxstage
from tests.support import run, write_audio
from voxstage.corpus.synthetic import RATE
from voxstage.enrolment.calibration import Calibration
from voxstage.enrolment.store import SCHEMA
from voxstage.speech.conditions import measure_conditions

RNG = np.random.default_rng(0)
CHANGES = {
    "clean": lambda x: (x, RATE),
    "padded": lambda x: (np.pad(x, 5 * RATE) + RNG.normal(0, x.std() / 50, len(x) + 10 * RATE), RATE),
    "8kHz": lambda x: (soxr.resample(x, RATE, 8000), 8000),
    "clipped": lambda x: (np.clip(10 * x / np.abs(x).max(), -1, 1), RATE),
    "noisy": lambda x: (x + RNG.normal(0, x.std() / 10**0.5, len(x)), RATE),
    "3kHz": lambda x: (soxr.resample(x, RATE, 3000), 3000),
    "brief": lambda x: (x[np.abs(x).argmax() - 4000 :][:9000], RATE),
}


def changed(path, name, folder):
    samples, rate = CHANGES[name](soundfile.read(path)[0])
    return write_audio(folder / name / f"{path.stem}.wav", samples, rate, subtype="FLOAT")


@pytest.fixture(scope="module")
def readers(shared):
    return {folder.name: sorted(folder.rglob("*.flac")) for folder in sorted(shared.glob("chapters/eval/*"))}


@pytest.fixture(scope="module")
def calibrated(shared, campplus, tmp_path_factory):
    """A store of nobody, calibrated on clean speech."""
    root = tmp_path_factory.mktemp("calibrated")
    for folder in sorted(shared.glob("chapters/train/*")):
        (root / "others" / folder.name).mkdir(parents=True)
        for path in sorted(folder.rglob("*.flac"))[:3]:
            (root / "others" / folder.name / path.name).symlink_to(path)
    voxstage.Store(root / "store", campplus).calibrate(root / "others", far=0.01)
    return root / "store"


def test_conditions_are_measured(readers):
    for files in list(readers.values())[::4]:
        speech = soundfile.read(files[0], dtype="float32")[0]
        found = {}
        for name in ("clean", "padded", "8kHz", "clipped", "noisy"):
            samples, rate = CHANGES[name](speech)
            found[name] = measure_conditions(soxr.resample(np.float32(samples), rate, RATE), RATE)
        assert found["8kHz"].bandwidth == pytest.approx(4000, abs=200)
        assert found["clean"].bandwidth == found["noisy"].bandwidth == 8000
        assert found["clean"].clipping < 0.01 < 0.1 < found["clipped"].clipping
        assert found["noisy"].snr < 16 < 22 < found["clean"].snr
        assert found["padded"].speech == pytest.approx(found["clean"].speech, abs=0.5)
        # Clipped at the microphone and then turned down; narrowband with hiss that was added later.
        assert measure_conditions(np.float32(CHANGES["clipped"](speech)[0] / 5), RATE).clipping > 0.1
        narrow = sosfilt(butter(30, 3700, fs=RATE, output="sos"), speech) + RNG.normal(
            0, speech.std() / 1000, len(speech)
        )
        assert measure_conditions(np.float32(narrow), RATE).bandwidth <= 4200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "named"), [("clean", 0.9), ("padded", 0.9), ("8kHz", 0.6), ("clipped", 0.6), ("noisy", 0.6)]
)
def test_few_impostors_are_named_when_both_sides_are_alike(readers, calibrated, tmp_path, name, named):
    """One split of 50 impostors' clips; benchmarks/conditions.py has the mean over many."""
    store, people = voxstage.Store(shutil.copy(calibrated, tmp_path)), list(readers)
    for person in people[::2]:
        store.enroll(person, [changed(path, name, tmp_path) for path in readers[person][:3]])
    probes = {changed(path, name, tmp_path): person for person in people[::2] for path in readers[person][-3:]}
    matches = zip(store.identify(probes), probes.values(), strict=True)
    assert np.mean([bool(match.accepted) and match.name == person for match, person in matches]) >= named
    impostors = store.identify(changed(path, name, tmp_path) for person in people[1::2] for path in readers[person][:5])
    assert [match.cause for match in impostors] == [None] * 50
    assert sum(match.accepted for match in impostors) <= 2


@pytest.mark.slow
def test_outside_what_was_calibrated_there_is_no_decision_but_a_cause(readers, calibrated, tmp_path):
    store, (ann, bob, *_) = voxstage.Store(shutil.copy(calibrated, tmp_path)), readers.values()
    store.enroll("ann", ann[:2])
    assert store.verify("ann", changed(ann[3], "brief", tmp_path)).cause.startswith("the clip has only 0.")
    muffled = changed(ann[3], "3kHz", tmp_path)
    result = run("voxstage", "identify", "--store", store.vectors.path, ann[3], muffled, bob[0])
    assert [line.split("\t")[1] for line in result.stdout.splitlines()] == ["ann", "undecided", "unknown"]
    assert "bandwidth of 1" in result.stderr
    row = json.loads(run("voxstage", "verify", "--store", store.vectors.path, "--json", "ann", muffled).stdout)
    assert row["accepted"] is None
    assert "bandwidth" in row["cause"]
    store.enroll("bob", [changed(bob[0], "3kHz", tmp_path)])
    assert store.verify("bob", bob[1]).cause.startswith("an enrolled clip of bob has a bandwidth")
    assert store.identify([ann[3]])[0].accepted


@pytest.mark.slow
@pytest.mark.parametrize("is_calibrated", [True, False])
def test_contradictions_and_noise_are_refused(shared, readers, calibrated, published_ecapa, tmp_path, is_calibrated):
    """The calibrated store has CAM++, whose impostors score too high for any fixed floor."""
    path = shutil.copy(calibrated, tmp_path) if is_calibrated else tmp_path / "store"
    store = voxstage.Store(path, None if is_calibrated else published_ecapa)
    ann, bob, *_ = readers.values()
    store.enroll("ann", [ann[0], ann[-1]])
    copy = write_audio(tmp_path / "quieter.wav", soundfile.read(ann[0])[0] / 2, subtype="FLOAT")
    refusals = [
        ("ann", [ann[1], bob[0]], "does not sound like the other clips of ann"),
        ("eve", [bob[0], ann[2]], "does not sound like the other clips of eve"),
        ("eve", [ann[0]], "already enrolled as ann"),
        ("eve", [copy], "already enrolled as ann"),
        ("rain", sorted(shared.glob("noise/*"))[:2], "no speech"),
    ]
    for name, clips, message in refusals:
        with pytest.raises(voxstage.VoxstageError, match=message):
            store.enroll(name, clips)
    assert [(person["name"], person["clips"]) for person in store.speakers()] == [("ann", 2)]
    with pytest.raises(voxstage.Unusable, match="no speech"):
        store.verify("ann", min(shared.glob("noise/*")))
    assert "--force true" in run("voxstage", "enroll", "--store", path, "ann", bob[0], status=1).text
    assert "1 new" in run("voxstage", "enroll", "--store", path, "--force", "ann", bob[0]).stdout


def test_an_enrolled_persons_clip_under_another_name_needs_no_calibration(readers, campplus, tmp_path):
    store = voxstage.Store(tmp_path / "store", campplus)
    ann, bob, *_ = readers.values()
    store.enroll("ann", ann[:2])
    store.enroll("bob", bob[:2])
    with pytest.raises(voxstage.VoxstageError, match="but like bob"):
        store.enroll("ann", [bob[2]])
    assert store.enroll("ann", [ann[-1]])["added"] == 1


@pytest.mark.slow
def test_a_store_of_version_1_decides_on_clean_speech_and_says_what_the_rest_needs(readers, calibrated, tmp_path):
    new, (ann, bob, *_) = voxstage.Store(shutil.copy(calibrated, tmp_path)), readers.values()
    new.enroll("ann", ann[:2])
    source = sqlite3.connect(new.vectors.path)
    settings = dict(source.execute("SELECT * FROM settings"))
    tails = json.loads(settings["calibration"])["tails"][0][0]
    with sqlite3.connect(path := tmp_path / "old") as db:
        db.executescript(";".join([*SCHEMA, "PRAGMA user_version = 1"]))
        db.executemany(
            "INSERT INTO clips VALUES (?, ?, ?, ?)", source.execute("SELECT speaker, audio, seconds, vector FROM clips")
        )
        db.executemany(
            "INSERT INTO settings VALUES (?, ?)",
            (settings | {"calibration": json.dumps({"far": 0.01, "tails": tails})}).items(),
        )
    before, old, narrow = path.read_bytes(), voxstage.Store(path), changed(ann[3], "8kHz", tmp_path)
    assert [match.accepted for match in old.identify([ann[3], bob[0], narrow])] == [True, False, None]
    assert "`voxstage calibrate` again" in old.verify("ann", narrow).cause
    assert path.read_bytes() == before
    # Once it is calibrated again, its clips may be in any condition, and so get the highest threshold.
    old.vectors.calibrate(old.vectors.model(), Calibration.from_json(json.loads(settings["calibration"])))
    assert old.verify("ann", narrow).threshold > new.verify("ann", narrow).threshold
    assert old.enroll("ann", ann[:2])["added"] == 0
    assert old.verify("ann", narrow) == new.verify("ann", narrow)
