import pytest

from tests.support import synthetic_folder


@pytest.fixture
def audio(tmp_path):
    return synthetic_folder(tmp_path / "audio")


@pytest.fixture
def exp(tmp_path):
    return tmp_path / "exp/t"


@pytest.fixture
def prepared(tmp_path):
    return tmp_path / "data/t.prepared/data"
