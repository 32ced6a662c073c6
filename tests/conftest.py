import os
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from tests.peers.places import KALDI, SHARED, Missing

# Each takes minutes, so the other workers would wait for one that started late.
LONGEST_MODULES = {"test_crashes", "test_neural", "test_by_hand", "test_against_makers", "test_diarization"}

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """What is missing is a skip for users, and a failure in CI."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Missing) and not os.environ.get("CI"):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], str(call.excinfo.value))
    return report


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "speechocean").is_dir():
        raise Missing("needs the real speech in ../shared/data (see docs/development.md)")
    return SHARED


@pytest.fixture(scope="session")
def kaldi():
    if not (KALDI / "fgmm-global-est").exists():
        raise Missing("needs Kaldi's programs (see docs/development.md)")
    from tests.peers import kaldi

    return kaldi


@pytest.fixture(scope="session")
def small_ecapa(tmp_path_factory):
    """A SpeechBrain folder with seeded weights."""
    from tests.peers.models import seeded_speechbrain
    from voxstage.corpus.synthetic import utterance

    return seeded_speechbrain(tmp_path_factory.mktemp("ecapa"), "ecapa", 64, [utterance(n, 0) for n in range(16)])


@pytest.fixture(scope="session")
def campplus():
    """Real weights, as an ONNX file."""
    from tests.peers.models import campplus_onnx

    return campplus_onnx()


@pytest.fixture(scope="session")
def segmentation():
    """The default segmentation model, which is then in the hub's cache."""
    from tests.peers.models import hub
    from voxstage.diarization.segmentation import DEFAULT_MODEL, GRAPH

    return hub(f"{DEFAULT_MODEL}/{GRAPH}")


@pytest.fixture(scope="session")
def published_ecapa():
    from tests.peers.models import published_ecapa

    return published_ecapa()


@pytest.fixture
def brief_calibration(monkeypatch):
    """Few clips are degraded, for tests whose own audio is clean."""
    monkeypatch.setattr("voxstage.pipeline.calibration.MAX_SPEAKERS", 8)
    monkeypatch.setattr("voxstage.pipeline.calibration.CLIPS", 24)


def drop_lazy_modules():
    """Hypothesis looks into every loaded module, which makes SpeechBrain's lazy ones import what is not installed."""
    for name, module in list(sys.modules.items()):
        if type(module).__module__ == "speechbrain.utils.importutils":
            del sys.modules[name]


pytest_runtest_setup = drop_lazy_modules


def pytest_collection_modifyitems(items):
    """The modules that take longest go to the workers first, and then those with the most tests."""
    drop_lazy_modules()
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.stem not in LONGEST_MODULES, -sizes[item.path], item.path))
