"""The package as a whole: its import direction, and its life outside the checkout."""

import ast
import os
import subprocess
import sys
import sysconfig

import pytest

from tests.peers.places import ROOT
from tests.support import synthetic_folder

# A part may import only from those in later rows. Modules at the top of the package come last of all.
LAYERS = [
    {"cli"},
    {"api", "steps"},
    {"tasks"},
    {"pipeline"},
    {"training", "diarization", "enrolment", "report"},
    {"extractors", "scoring", "jobs"},
    {"speech"},
    {"runtime"},
    {"features"},
    {"corpus"},
    {"kaldi"},
]


NO_STEPS = {"run.pl", "queue.pl", "slurm.pl", "parse_options.sh", "stages.sh"}
SCRIPTS = [
    path
    for folder in ("steps", "local", "utils", "sid", "lid")
    for path in sorted((ROOT / folder).rglob("*.*"))
    if path.name not in NO_STEPS
]


def rank(part):
    return next((index for index, layer in enumerate(LAYERS) if part in layer), len(LAYERS))


def test_imports_point_one_way():
    package, edges = ROOT / "src/voxstage", set()
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names]
                edges |= {
                    (path.relative_to(package).parts[0], name.split(".")[1])
                    for name in names
                    if name.startswith("voxstage.")
                }
    assert ("steps", "jobs") in edges
    assert {path.name for path in package.iterdir() if (path / "__init__.py").exists()} == set().union(*LAYERS)
    assert not {(a, b) for a, b in edges if a != b and rank(a) >= rank(b) and rank(b) < len(LAYERS)}


def test_steps_holds_entry_points_only_and_each_has_its_script():
    modules = {path.stem for path in ROOT.glob("src/voxstage/steps/*.py")} - {"__init__"}
    assert modules == {script.stem for script in SCRIPTS}
    for script in SCRIPTS:
        path = script.relative_to(ROOT)
        name = str(path) if path.parts[0] in ("sid", "lid") else path.name
        assert f"voxstage.cli.step {name.removesuffix('.sh')} " in script.read_text()
    for path in ROOT.glob("src/voxstage/**/*.py"):
        assert "from voxstage.steps" not in path.read_text(), path


def test_run_sh_fits_three_screens():
    assert len((ROOT / "run.sh").read_text().splitlines()) <= 150


@pytest.mark.slow
def test_every_script_has_help():
    for script in [ROOT / "run.sh", *SCRIPTS]:
        result = subprocess.run([script, "--help"], capture_output=True, text=True, check=True)
        assert "--config" in result.stdout + result.stderr, script


@pytest.mark.slow
def test_an_installed_wheel_runs_the_recipe(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("VOXSTAGE")}

    def call(*command):
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)  # the wheel, by way of the sdist
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    # Our dependencies are borrowed. A folder named in a .pth file does not bring its own editable installs.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call("env/bin/python", "-m", "pip", "install", "--no-deps", "--ignore-installed", next(tmp_path.glob("dist/*.whl")))
    assert str(tmp_path) in call("env/bin/python", "-c", "import voxstage; print(voxstage.__file__)")
    call("env/bin/voxstage", "init", "recipe")
    assert (tmp_path / "recipe/run.sh").read_bytes() == (ROOT / "run.sh").read_bytes()
    for script in SCRIPTS:
        assert os.access(tmp_path / "recipe" / script.relative_to(ROOT), os.X_OK), script
    assert "--p-target" in call("recipe/sid/compute_min_dcf.py", "--help")
    assert "EER" in call("recipe/run.sh", "--data", synthetic_folder(tmp_path / "audio"), "--extractor", "mfcc-stats")
    assert next(tmp_path.glob("recipe/exp/*/report.html"))
    assert not (tmp_path / "recipe/.venv").exists()
