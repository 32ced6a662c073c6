import json
import shutil

import numpy as np
import pytest

from tests.peers.places import ROOT
from tests.support import assert_same_vectors, run, synthetic_folder, vectors


def test_a_models_stored_pruning_is_used_unless_an_option_replaces_it(tmp_path):
    model = shutil.copytree(ROOT / "tests/released/ivector", tmp_path / "model")
    card = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(card | {"pruning": {"posterior_scale": 0.1, "min_post": 0.3}}))
    run("local/prepare_data.sh", synthetic_folder(tmp_path / "audio", 2, 1), data := tmp_path / "data")
    run("steps/make_mfcc.sh", "--mfcc-config", model / "conf/mfcc.conf", data)
    run("steps/compute_vad_decision.sh", data)
    run("steps/extract_embeddings.sh", model, data, tmp_path / "wanted")
    wanted = vectors(tmp_path / "wanted/embedding.scp")
    run("steps/extract_ivectors.sh", model, data, tmp_path / "found")
    assert_same_vectors(vectors(tmp_path / "found/ivector.scp"), wanted)
    run("steps/extract_ivectors.sh", "--posterior-scale", 1, model, data, tmp_path / "found")
    found = vectors(tmp_path / "found/ivector.scp")
    assert np.linalg.norm(found["s0-0"]) != pytest.approx(np.linalg.norm(wanted["s0-0"]), rel=0.1)
