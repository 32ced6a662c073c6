"""The call sequences of Kaldi's voxceleb/v1, voxceleb/v2 and lre07/v1, at small sizes, in a linked egs folder.

Neither Kaldi nor sox is on the path. Kaldi's programs then score the same vectors.
"""

import json
import os
import re
import shutil
import subprocess
from itertools import combinations

import numpy as np
import pytest

from tests.peers import nnet3
from tests.peers.places import ROOT
from tests.support import cosine, data_dir, run, table, vectors, write_audio
from voxstage.kaldi.models import read_extractor
from voxstage.speech.effects import room_response

pytestmark = pytest.mark.slow

FEATURES = """
for name in train test; do
  steps/make_mfcc.sh --write-utt2num-frames true --mfcc-config conf/mfcc.conf --nj 1 --cmd "$train_cmd" \\
    data/$name exp/make_mfcc $PWD/mfcc
  utils/fix_data_dir.sh data/$name
  sid/compute_vad_decision.sh --nj 1 --cmd "$train_cmd" data/$name exp/make_vad $PWD/mfcc
  utils/fix_data_dir.sh data/$name
done
"""
# In place of the stages that call Kaldi's programs, as docs/egs.md has it.
SCORES = """
steps/train_lda.sh --normalise-first false --dim 10 exp/vectors_train exp/lda
steps/train_plda.sh exp/vectors_train exp/lda exp/plda
steps/score.sh --trials data/test/trials exp/plda exp/vectors_test exp/scores
python3 sid/compute_min_dcf.py --p-target 0.05 exp/scores/scores data/test/trials >min_dcf
"""


@pytest.fixture
def egs(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "path.sh").write_text("export PATH=$PWD/utils:$PATH LC_ALL=C\n")
    (tmp_path / "cmd.sh").write_text("export train_cmd=run.pl\n")
    (tmp_path / "conf/vad.conf").write_text(nnet3.VAD)
    run("voxstage", "link-egs", tmp_path)
    return tmp_path


def run_sh(egs, script):
    env = {name: value for name, value in os.environ.items() if not name.startswith("VOXSTAGE")}
    assert not shutil.which("wav-reverberate")
    shell = ["bash", "-euo", "pipefail", "-c", f". ./cmd.sh; . ./path.sh\n{script}"]
    result = subprocess.run(shell, cwd=egs, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def prepare(folder, files, speaker):
    ids = {f"{speaker(path)}-{path.stem}": path for path in files}
    data_dir(folder, wav_scp=[f"{utt} {path}" for utt, path in ids.items()])
    return data_dir(folder, utt2spk=[f"{utt} {speaker(path)}" for utt, path in ids.items()])


def prepare_speakers(egs, shared, each):
    def clips(part, count, speakers=None):
        return [
            path
            for own in sorted(shared.glob(f"speechocean/{part}/*"))[:speakers]
            for path in sorted(own.iterdir())[:count]
        ]

    training = clips("train", each)
    prepare(egs / "data/first", training[::2], lambda path: path.parent.name)
    prepare(egs / "data/second", training[1::2], lambda path: path.parent.name)
    test = prepare(egs / "data/test", clips("eval", 5, 12), lambda path: path.parent.name)
    speakers = table(test / "utt2spk")
    pairs = combinations(speakers, 2)
    data_dir(test, trials=[f"{a} {b} {'target' if speakers[a] == speakers[b] else 'nontarget'}" for a, b in pairs])


def check_scores(kaldi, egs, stem):
    """Kaldi's own back end on our vectors gives our scores, and so does ours with Kaldi's files. Returns the EER."""
    train, test = (f"scp:exp/vectors_{name}/{stem}.scp" for name in ("train", "test"))
    chain = "ark:- | transform-vec kaldi/transform.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |"
    side = f"'ark:ivector-subtract-global-mean kaldi/mean.vec {test} {chain}'"
    eer = kaldi.run(f"""
        cd {egs} && mkdir kaldi
        ivector-mean {train} kaldi/mean.vec
        ivector-compute-lda --total-covariance-factor=0.0 --dim=10 \\
            'ark:ivector-subtract-global-mean {train} ark:- |' ark:exp/vectors_train/utt2spk kaldi/transform.mat
        ivector-compute-plda ark:exp/vectors_train/spk2utt 'ark:ivector-subtract-global-mean {train} {chain}' kaldi/plda
        ivector-plda-scoring --normalize-length=true kaldi/plda {side} {side} \\
            "cut -d' ' -f1,2 data/test/trials |" kaldi/scores
        paste kaldi/scores data/test/trials | awk '{{print $3, $6}}' | compute-eer -
    """)
    run_sh(egs, "steps/score.sh --trials data/test/trials kaldi exp/vectors_test exp/with_kaldis")
    wanted = np.loadtxt(egs / "kaldi/scores", usecols=2)
    for folder in ("scores", "with_kaldis"):
        np.testing.assert_allclose(np.loadtxt(egs / "exp" / folder / "scores", usecols=2), wanted, atol=0.02, rtol=1e-3)
    found = 100 * json.loads((egs / "exp/scores/results.json").read_text())["eer"]
    assert found == pytest.approx(float(eer), abs=100 / 120)  # one target trial

    is_target = np.loadtxt(egs / "data/test/trials", str, usecols=2) == "target"
    accepted = wanted >= np.append(wanted, np.inf)[:, None]
    costs = (~accepted[:, is_target]).mean(1) + 19 * accepted[:, ~is_target].mean(1)
    assert float((egs / "min_dcf").read_text()) == pytest.approx(costs.min(), abs=1e-4)
    return found


def test_voxceleb_v1(kaldi, shared, egs):
    prepare_speakers(egs, shared, 8)
    shutil.copy(ROOT / "conf/mfcc_voxceleb.conf", egs / "conf/mfcc.conf")
    run_sh(
        egs,
        f"""
        utils/combine_data.sh data/train data/first data/second
        {FEATURES}
        awk '{{print $1, "english"}}' data/train/utt2spk >data/train/utt2lang # these two must change nothing
        head -1 data/train/utt2lang >data/test/utt2lang
        sid/train_diag_ubm.sh --cmd "$train_cmd --mem 4G" --nj 1 --num-threads 1 --num-iters 1 --num-iters-init 6 \\
          data/train 16 exp/diag_ubm
        sid/train_full_ubm.sh --cmd "$train_cmd --mem 25G" --nj 1 --remove-low-count-gaussians false --num-iters 1 \\
          data/train exp/diag_ubm exp/full_ubm
        utils/subset_data_dir.sh --utt-list <(sort -n -k 2 data/train/utt2num_frames | tail -n 300) data/train data/long
        sid/train_ivector_extractor.sh --cmd "$train_cmd --mem 16G" --nj 1 --ivector-dim 40 --num-iters 2 \\
          exp/full_ubm/final.ubm data/long exp/extractor
        for name in train test; do
          sid/extract_ivectors.sh --cmd "$train_cmd --mem 4G" --nj 1 exp/extractor data/$name exp/vectors_$name
        done
        {SCORES}
        """,
    )
    assert len(vectors(egs / "exp/vectors_train/spk_ivector.scp")) == 45
    assert not (egs / "exp/vectors_train/lang_ivector.scp").exists()
    kaldi.run(kaldi.extract(egs / "exp/extractor", egs / "data/test", egs / "wanted", "delta"))
    found, wanted = (
        list(vectors(folder / "ivector.scp").values()) for folder in (egs / "exp/vectors_test", egs / "wanted")
    )
    assert cosine(found, wanted).min() >= 0.9999
    assert check_scores(kaldi, egs, "ivector") < 25


def test_voxceleb_v2_from_a_given_network(kaldi, shared, egs):
    prepare_speakers(egs, shared, 4)
    network = nnet3.make(egs / "exp/nnet", nnet3.plain, 64, longest=40)  # Kaldi compiles anew for each length
    (network / "conf/mfcc.conf").rename(egs / "conf/mfcc.conf")
    shutil.rmtree(network / "conf")
    rng = np.random.default_rng(0)
    for size, rt60 in (("small", 0.2), ("medium", 0.5)):
        write_audio(egs / f"RIRS/{size}/1.wav", room_response(16000, rt60, 10, rng) / 2)
        data_dir(egs / "RIRS" / size, rir_list=[f"--rir-id 1 --room-id {size} RIRS/{size}/1.wav"])
    noises = sorted(shared.glob("noise/*.*"))
    for kind, files in {"noise": noises[::2], "music": noises[1::2], "speech": shared.glob("digits8k/*/*")}.items():
        prepare(egs / f"data/musan_{kind}", sorted(files)[:8], lambda path: "any")
    run_sh(
        egs,
        f"""
        utils/combine_data.sh data/train data/first data/second
        {FEATURES}
        awk '{{print $1, $2 * 0.01}}' data/train/utt2num_frames >data/train/reco2dur
        steps/data/reverberate_data_dir.py --rir-set-parameters "0.5, RIRS/small/rir_list" \\
          --rir-set-parameters "0.5, RIRS/medium/rir_list" --speech-rvb-probability 1 --num-replications 1 \\
          --pointsource-noise-addition-probability 0 --isotropic-noise-addition-probability 0 \\
          --source-sampling-rate 16000 data/train data/reverb
        cp data/train/vad.scp data/reverb/
        utils/copy_data_dir.sh --utt-suffix "-reverb" data/reverb data/reverb.new
        rm -rf data/reverb && mv data/reverb.new data/reverb
        utils/data/get_utt2dur.sh data/musan_noise && mv data/musan_noise/utt2dur data/musan_noise/reco2dur
        augment() {{ steps/data/augment_data_dir.py --utt-suffix $1 "${{@:2}}" data/train data/$1; }}
        augment noise --fg-interval 1 --fg-snrs 15:10:5:0 --fg-noise-dir data/musan_noise
        augment music --bg-snrs 15:10:8:5 --num-bg-noises 1 --bg-noise-dir data/musan_music
        augment babble --bg-snrs 20:17:15:13 --num-bg-noises 3:4:5:6:7 --bg-noise-dir data/musan_speech
        utils/combine_data.sh data/copies data/reverb data/noise data/music data/babble
        utils/subset_data_dir.sh data/copies 140 data/some
        utils/fix_data_dir.sh data/some
        steps/make_mfcc.sh --mfcc-config conf/mfcc.conf --nj 1 --cmd "$train_cmd" data/some exp/make_mfcc $PWD/mfcc
        utils/combine_data.sh data/combined data/some data/train

        awk 'NF > 7 {{print $1}}' data/combined/spk2utt | utils/filter_scp.pl - data/combined/spk2utt >spk2utt
        utils/spk2utt_to_utt2spk.pl spk2utt >data/combined/utt2spk
        utils/fix_data_dir.sh data/combined
        for pair in combined:train test:test; do
          sid/nnet3/xvector/extract_xvectors.sh --cmd "$train_cmd --mem 4G" --nj 1 \\
            exp/nnet data/${{pair%:*}} exp/vectors_${{pair#*:}}
        done
        {SCORES}
        """,
    )
    trained = vectors(egs / "exp/vectors_train/xvector.scp")
    originals = table(egs / "data/combined/utt2uniq")
    copies = [utt for utt in trained if originals[utt] != utt]
    assert {utt.rpartition("-")[2] for utt in copies} == {"reverb", "noise", "music", "babble"}
    assert not any(np.allclose(trained[utt], trained[originals[utt]], atol=1e-3) for utt in copies)
    assert (egs / "data/combined/conf/mfcc.conf").exists()
    kaldi.run(nnet3.extract(network, egs / "data/test", egs / "wanted"))
    folders = egs / "exp/vectors_test", egs / "wanted"
    found, wanted = (np.stack(list(vectors(folder / "xvector.scp").values())) for folder in folders)
    assert cosine(found - wanted.mean(0), wanted - wanted.mean(0)).min() >= 0.9999
    assert check_scores(kaldi, egs, "xvector") < 45  # the network's weights are random


def test_lre07_v1_without_vtln(kaldi, shared, egs):
    files = sorted(shared.glob("languages/*/*/*"))
    languages = sorted({path.parts[-3] for path in files})
    # Few people speak each language here, so the test clips are of the same ones.
    for name, part in {"unsplit": [path for row, path in enumerate(files) if row % 3], "lre07": files[::3]}.items():
        folder = prepare(egs / "data" / name, part, lambda path: f"{path.parts[-3]}_{path.parts[-2]}")
        data_dir(folder, utt2lang=[f"{utt} {utt.split('_')[0]}.read" for utt in table(folder / "utt2spk")])
    closed_set = [f"{language} {number}" for number, language in enumerate(languages[:-1])]
    data_dir(
        egs / "local", **{"general_lr_closed_set_langs.txt": closed_set, "lang_map.txt": ["dutch.read dutch.north"]}
    )
    shutil.copy(ROOT / "conf/mfcc_lid.conf", egs / "conf/mfcc.conf")
    (egs / "conf/logistic-regression.conf").write_text("--max-steps=200\n--normalizer=0.01\n--verbose=3\n")
    printed = run_sh(
        egs,
        """
        closed_set() {
          utils/filter_scp.pl -f 2 local/general_lr_closed_set_langs.txt <(lid/remove_dialect.pl $1/utt2lang) >labels
          mv labels $1/utt2lang && utils/fix_data_dir.sh $1
        }
        closed_set data/lre07
        utils/apply_map.pl -f 2 --permissive local/lang_map.txt <data/unsplit/utt2lang >labels
        mv labels data/unsplit/utt2lang
        local/split_long_utts.sh --max-utt-len 3 data/unsplit data/train
        for name in train lre07; do
          steps/make_mfcc.sh --mfcc-config conf/mfcc.conf --nj 1 --cmd "$train_cmd" data/$name exp/make_mfcc $PWD/mfcc
          lid/compute_vad_decision.sh --nj 1 --cmd "$train_cmd" data/$name exp/make_vad $PWD/mfcc
        done
        utils/subset_data_dir.sh data/train 80 data/few
        rm data/few/utt2lang # it must change nothing
        opts=(--nj 1 --cmd "$train_cmd --mem 20G")
        lid/train_diag_ubm.sh "${opts[@]}" --num-iters 1 --num-iters-init 6 data/few 16 exp/diag_ubm
        lid/train_full_ubm.sh "${opts[@]}" --num-iters 1 data/few exp/diag_ubm exp/first_ubm
        lid/train_full_ubm.sh "${opts[@]}" --num-iters 1 data/train exp/first_ubm exp/full_ubm
        lid/train_ivector_extractor.sh "${opts[@]}" --use-weights true --num-iters 3 --ivector-dim 40 \\
          exp/full_ubm/final.ubm data/train exp/extractor
        cp -r data/train data/train_lr && closed_set data/train_lr
        lid/extract_ivectors.sh "${opts[@]}" exp/extractor data/train_lr exp/ivectors_train
        lid/extract_ivectors.sh "${opts[@]}" exp/extractor data/lre07 exp/ivectors_lre07
        lid/run_logistic_regression.sh --prior-scale 0.70 --conf conf/logistic-regression.conf
        """,
    )
    assert read_extractor(egs / "exp/extractor/final.ie").weights.shape == (16, 40)
    assert list(vectors(egs / "exp/ivectors_lre07/lang_ivector.scp")) == languages[:-1]
    wanted = kaldi.run(f"""
        cd {egs}
        {kaldi.extract("exp/extractor", "data/lre07", "wanted", "sdc")}
        utils/sym2int.pl -f 2 local/general_lr_closed_set_langs.txt data/train_lr/utt2lang >classes
        ivector-normalize-length scp:exp/ivectors_train/ivector.scp ark:- |
            logistic-regression-train --config=conf/logistic-regression.conf ark:- ark:classes model
        logistic-regression-copy --scale-priors=exp/ivectors_train/priors.vec model rebalanced
        ivector-normalize-length scp:wanted/ivector.scp ark:- |
            logistic-regression-eval rebalanced ark:- ark,t:posteriors
        compute-wer --text ark:data/lre07/utt2lang ark:exp/ivectors_lre07/output
    """)
    found, exact = (
        np.loadtxt(path, usecols=range(2, 8)) for path in (egs / "exp/ivectors_lre07/posteriors", egs / "posteriors")
    )
    np.testing.assert_allclose(np.exp(found), np.exp(exact), atol=0.01)
    error = re.search(r"%WER (\S+) .* on the test data", printed)[1]
    assert error == wanted.split()[1]
    assert float(error) < 60  # chance has 83

    words = "exp/ivectors_train/logistic_regression_rebalanced", "local/general_lr_closed_set_langs.txt"
    assert error in run("lid/eval_logistic_regression.sh", *words, "exp/ivectors_lre07", cwd=egs).stdout
    run("lid/extract_ivectors.sh", "--min-post", 0.2, "--nj", 1, "exp/extractor", "data/lre07", "other", cwd=egs)
    assert "one extractor" in run("lid/eval_logistic_regression.sh", *words, "other", cwd=egs, status=1).text
