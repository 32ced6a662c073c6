"""Models that are carried to a machine without a network, or to each node of a cluster."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.peers.models import hub as fetched
from tests.peers.places import ROOT
from tests.support import write_audio
from voxstage.corpus.audio import Audio
from voxstage.corpus.synthetic import utterance
from voxstage.errors import VoxstageError
from voxstage.extractors import hub
from voxstage.extractors.registry import ModelOptions, ModelReference, find_model
from voxstage.jobs.cache import Cache
from voxstage.jobs.cached_map import Context
from voxstage.pipeline.digests import AudioContents, check_unchanged

ECAPA = "speechbrain/spkrec-ecapa-voxceleb"
FILES = ("hyperparams.yaml", "embedding_model.ckpt")


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """Puts files into an empty cache of the hub, which cannot be reached."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)

    def add(commit, files=FILES, *, is_main=False):
        repository = tmp_path / "hub" / f"models--{ECAPA.replace('/', '--')}"
        (folder := repository / "snapshots" / (commit * 40)).mkdir(parents=True)
        for name in files:
            (folder / name).touch()
        if is_main:
            (repository / "refs").mkdir()
            (repository / "refs/main").write_text(commit * 40)
        return folder

    return add


def test_a_cache_that_was_filled_by_commit(snapshot):
    first = snapshot("a")
    snapshot("b", ["README.md"], is_main=True)
    assert hub.locate("ecapa") == first
    second = snapshot("c")
    with pytest.raises(VoxstageError, match="several to choose from with @<commit>"):
        hub.locate("ecapa")
    assert hub.locate(f"{ECAPA}@{second.name}") == second


def test_a_cache_without_the_weights_is_no_model(snapshot):
    snapshot("a", FILES[:1], is_main=True)
    with pytest.raises(VoxstageError, match="could not be downloaded"):
        hub.locate("ecapa")


def test_a_folder_that_is_named_like_an_owner(snapshot, tmp_path):
    for name in ("speechbrain", "exp"):
        (tmp_path / name).mkdir()
    folder = snapshot("a", is_main=True)
    assert hub.locate(ECAPA) == folder
    with pytest.raises(VoxstageError, match="could not be downloaded"):
        hub.locate("speechbrain/another")
    with pytest.raises(VoxstageError, match="there is no model 'exp/mistyped'"):
        hub.locate("exp/mistyped")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["ours", "include"])
def test_a_real_download_works_when_it_is_copied_offline(tmp_path, how):
    name = "openai/whisper-tiny"
    wanted = sorted(path.name for path in fetched(name).iterdir() if path.name.endswith(("config.json", "safetensors")))
    locate = [sys.executable, "-c", f"from voxstage.extractors.hub import locate; print(locate('{name}'))"]
    include = [f"{os.path.dirname(sys.executable)}/hf", "download", name, *(f"--include={file}" for file in wanted)]
    env = {key: value for key, value in os.environ.items() if key != "HF_HUB_CACHE"}
    subprocess.run(locate if how == "ours" else include, env=env | {"HF_HOME": f"{tmp_path}/there"}, check=True)
    shutil.move(tmp_path / "there", tmp_path / "here")
    offline = env | {"HF_HOME": f"{tmp_path}/here", "HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": f"{tmp_path}/empty"}
    folder = subprocess.run(locate, env=offline, check=True, capture_output=True, text=True).stdout.strip()
    assert folder.startswith(f"{tmp_path}/here/")
    assert find_model(folder, ModelOptions()).fingerprint == find_model(name, ModelOptions()).fingerprint
    assert not (tmp_path / "empty/voxstage").exists()


def test_a_nodes_own_copy_is_known_by_its_content(tmp_path):
    model = shutil.copytree(ROOT / "tests/released/ecapa", tmp_path / "model")
    reference = ModelReference.of(find_model(model, ModelOptions()))
    audio = Audio(str(write_audio(tmp_path / "a.wav", utterance(0, 0))))
    content = AudioContents([audio], Context(Cache.find(tmp_path), tmp_path)).of(audio)
    for path in (model / "weights.npz", audio.source):
        os.utime(path, (1e9, 1e9))
    assert reference.open().path == model
    check_unchanged(audio, content)

    shutil.copy(ROOT / "tests/released/xvector/weights.npz", model)
    write_audio(tmp_path / "a.wav", -utterance(0, 0))
    for check in (reference.open, lambda: check_unchanged(audio, content)):
        with pytest.raises(VoxstageError, match="differs on this node"):
            check()
