"""The examples of docs/editing.md, as they stand there, in a copy of the recipe."""

import json
import re
import subprocess

import pytest

from tests.peers.places import ROOT
from tests.support import computed, contents, run, states, synthetic_folder, table, write_audio
from voxstage.corpus.synthetic import utterance

pytestmark = pytest.mark.slow
PAGE = (ROOT / "docs/editing.md").read_text()


def example(heading):
    return re.search(rf"## {heading}\n.*?```\w+\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def home(tmp_path):
    run("voxstage", "init", tmp_path)
    synthetic_folder(tmp_path / "audio", 4, 3)
    return tmp_path


def run_sh(home, *words, **options):
    return run(
        home / "run.sh", "--data", "audio", "--extractor", "mfcc-stats", "--tag", "mine", *words, cwd=home, **options
    )


def edit(path, old, new):
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def protocol(home):
    return json.loads((home / "exp/mine/results.json").read_text())["protocol"]


def test_edited_tables_stand_until_the_data_changes_and_are_then_kept(home):
    subprocess.run(["bash", "-ec", example("Change the prepared tables")], cwd=home, check=True, capture_output=True)
    prepared, merged = home / "data/mine.prepared/data", {"s0": "3", "s1": "6", "s3": "3"}
    assert table(home / "exp/mine/num_utts.ark") == merged
    assert protocol(home)["targets"] == 3 + 15 + 3
    assert states(home / "exp/mine") == ["done"] * 7
    edited = (prepared / "utt2spk").read_text()

    assert "your edits of" in run_sh(home, "--stop-stage", 4).stdout
    assert table(home / "exp/mine/num_utts.ark") == merged
    write_audio(home / "audio/s3/new.wav", utterance(3, 9))
    result = run_sh(home, "--stop-stage", 4)
    assert computed(result, "extract") == 1
    assert table(home / "exp/mine/num_utts.ark") == {"s0": "3", "s1": "3", "s2": "3", "s3": "4"}
    backup = re.search(r"tables are now in (.*)\)", result.stdout)[1]
    assert (home / backup / "utt2spk").read_text() == edited


def test_an_inserted_stage_is_what_the_later_ones_work_on(home):
    run_sh(home)
    frames = table(home / "data/mine.prepared/data/utt2num_frames")
    kept = [utt for utt, count in frames.items() if int(count) >= 250]
    assert 3 < len(kept) < len(frames)
    start = 'if [ "$stage" -le 2 ]'
    edit(home / "run.sh", start, example("Insert a stage") + start)
    assert computed(run_sh(home, "--stage", 2), "extract") == 0
    assert list(table(home / "exp/mine/embedding.scp")) == kept
    assert protocol(home)["trials"] == len(kept) * (len(kept) - 1) // 2
    assert states(home / "exp/mine") == ["done"] * 7
    assert "Stage" not in run_sh(home, "--stage", 2).text


def test_one_calls_options(home):
    words = "--extractor", "ivector", "--num-gauss", 4, "--stop-stage", 3
    run_sh(home, *words)
    before = contents(home / "exp/mine/extractor", "final.*")
    old, new = (line[1:] for line in example("Change the options of one call").splitlines())
    edit(home / "run.sh", old, new)
    result = run_sh(home, *words)
    assert "final.ubm, iteration 1 of 1" in result.text
    assert "final.dubm" not in result.text
    assert (computed(result, "features"), computed(result, "extract")) == (0, 12)
    assert contents(home / "exp/mine/extractor/.backup/1", "final.*") == before


def test_a_stage_7(home):
    edit(home / "run.sh", "finish_run\n", "[ -d open ] || exit 1\n" + example("Add a stage 7") + "finish_run\n")
    run_sh(home, status=1)  # what fails between two stages is not held against either
    (home / "open").mkdir()
    assert re.search(r"7 small LDA .* lda: EER", run_sh(home, "--stage", 7).stdout)
    assert states(home / "exp/mine") == ["done"] * 8
    assert len((home / "exp/mine/lda_scores/scores").read_text().splitlines()) == 66


def test_a_replaced_launcher_and_an_added_option(home):
    edit(home / "utils/run.pl", "exec ", 'echo "$greeting" >>calls\nexec ')
    edit(
        home / "run.sh", "# End of options.", "greeting=no # what the launcher says\n# End of options.\nexport greeting"
    )
    assert "what the launcher says" in run(home / "run.sh", "--help").text
    run_sh(home, "--greeting", "hello", "--stop-stage", 1)
    assert (home / "calls").read_text() == "hello\n"
