"""`voxstage link-egs`, in a folder that is laid out as Kaldi's are."""

import os
import subprocess

import pytest

from tests.support import run

THEIRS = [
    "steps/make_mfcc.sh",
    "steps/train_diag_ubm.sh",
    "steps/data/other.py",
    "steps/nnet3/train.py",
    "utils/run.pl",
]


@pytest.fixture
def egs(tmp_path):
    """Its steps and utils are links to scripts that other recipes share, sid leads nowhere, and lid is its own."""
    recipe = tmp_path / "egs/lre/v1"
    own = [recipe / name for name in ("lid/extract_ivectors.sh", "local/prepare.sh", "path.sh", "run.sh")]
    for path in [*(tmp_path / "egs/wsj/s5" / name for name in THEIRS), *own]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("#!/bin/sh\necho theirs\n")
        path.chmod(0o755)
    for name, target in {
        "steps": "../../wsj/s5/steps",
        "utils": "../../wsj/s5/utils/",
        "sid": "../../sre08/v1/sid",
    }.items():
        (recipe / name).symlink_to(target)
    return recipe


def state(root):
    paths = (os.path.join(folder, name) for folder, below, files in os.walk(root) for name in below + files)
    return {path: (os.lstat(path).st_ino, os.lstat(path).st_mode) for path in paths if ".voxstage" not in path}


def is_ours(egs, script):
    env = {name: value for name, value in os.environ.items() if not name.startswith("VOXSTAGE")}
    printed = subprocess.run([egs / script, "--help"], env=env, capture_output=True, text=True, check=True).stdout
    return printed != "theirs\n"


def test_our_scripts_stand_in_and_all_else_stays_and_can_be_put_back(egs, tmp_path):
    before = state(tmp_path)
    shared = state(tmp_path / "egs/wsj")
    assert "lid/extract_ivectors.sh" in run("voxstage", "link-egs", egs).stdout.partition("--replace-own")[2]
    assert all(
        is_ours(egs, script) for script in ("steps/make_mfcc.sh", "sid/compute_min_dcf.py", "lid/remove_dialect.pl")
    )
    assert not any(is_ours(egs, script) for script in (*THEIRS[1:], "lid/extract_ivectors.sh", "path.sh", "run.sh"))
    linked = state(tmp_path)
    assert run("voxstage", "link-egs", cwd=egs).stdout.startswith("0 scripts linked")
    assert state(tmp_path) == linked

    run("voxstage", "link-egs", "--replace-own", "true", egs)
    moved = (tmp_path / "egs").rename(tmp_path / "moved")
    assert is_ours(moved / "lre/v1", "lid/extract_ivectors.sh")
    assert not is_ours(moved / "lre/v1", "steps/data/other.py")
    moved.rename(tmp_path / "egs")
    assert state(tmp_path / "egs/wsj") == shared

    (egs / "steps/mine.sh").write_text("made later")
    assert "steps holds something of yours" in run("voxstage", "link-egs", "--undo", "true", egs, status=1).text
    (egs / "steps/mine.sh").unlink()
    run("voxstage", "link-egs", "--undo", "true", egs)
    assert state(tmp_path) == before


def test_other_folders_are_refused(egs, tmp_path):
    assert "has no path.sh" in run("voxstage", "link-egs", tmp_path, status=1).text
    before = state(tmp_path)
    assert "voxstage link-egs" in run("voxstage", "init", egs, status=1).text
    assert state(tmp_path) == before
