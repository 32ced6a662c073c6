"""Real Kaldi's programs, chained as its speaker and language recipes chain them."""

import os
import subprocess

import kaldiio

from tests.peers.places import KALDI

CMN = "apply-cmvn-sliding --norm-vars=false --center=true --cmn-window=300"


def environment():
    return os.environ | {"PATH": f"{KALDI}:{os.environ['PATH']}"}


def shell(command):
    return ["bash", "-euo", "pipefail", "-c", command]


def run(command):
    result = subprocess.run(shell(command), env=environment(), capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()[-3000:]
    return result.stdout.decode(errors="replace")


def table(command, scratch):
    """What a command writes to the archive that stands for {out}."""
    run(command.replace("{out}", f"ark:{scratch}/out.ark"))
    return dict(kaldiio.load_ark(f"{scratch}/out.ark"))


def features(data, conf, vad_conf, compress="true"):
    return f"""
        compute-mfcc-feats --dither=0 --allow-downsample=true --config={conf} scp:{data}/wav.scp ark:- |
            copy-feats --compress={compress} ark:- ark,scp:{data}/feats.ark,{data}/feats.scp
        compute-vad --config={vad_conf} scp:{data}/feats.scp ark,scp:{data}/vad.ark,{data}/vad.scp
    """


def inputs(data, feat_type):
    if feat_type == "sdc":
        chain = f"{CMN} scp:{data}/feats.scp ark:- | add-deltas-sdc ark:- ark:-"
    else:
        chain = f"add-deltas --delta-window=3 --delta-order=2 scp:{data}/feats.scp ark:- | {CMN} ark:- ark:-"
    return f"'ark,s,cs:{chain} | select-voiced-frames ark:- scp,s,cs:{data}/vad.scp ark:- |'"


def posteriors(ubm, feats, gselect=20, min_post=0.025, scale=1.0):
    return f"""gmm-gselect --n={gselect} 'fgmm-global-to-gmm {ubm} - |' {feats} ark:- |
        fgmm-global-gselect-to-post --min-post={min_post} {ubm} {feats} ark,s,cs:- ark:- |
        scale-post ark:- {scale} ark:-"""


def extract(model, data, out, feat_type, **pruning):
    feats = inputs(data, feat_type)
    return f"""
        mkdir -p {out}
        {posteriors(f"{model}/final.ubm", feats, **pruning)} |
            ivector-extract --compute-objf-change=false {model}/final.ie {feats} ark,s,cs:- \\
                ark,scp,t:{out}/ivector.ark,{out}/ivector.scp
        ivector-normalize-length scp:{out}/ivector.scp ark:- |
            ivector-mean ark:{data}/spk2utt ark:- ark:- ark,t:{out}/num_utts.ark |
            ivector-normalize-length ark:- ark,scp:{out}/spk_ivector.ark,{out}/spk_ivector.scp
    """


def train_diag(data, model, feat_type, gaussians, iterations=4, rounds=20):
    feats = inputs(data, feat_type)
    return f"""
        mkdir -p {model}
        gmm-global-init-from-feats --num-threads=1 --num-frames=500000 --min-gaussian-weight=0.0001 \\
            --num-gauss={gaussians} --num-gauss-init={gaussians // 2} --num-iters={rounds} {feats} {model}/final.dubm
        gmm-gselect --n={min(30, gaussians)} {model}/final.dubm {feats} ark:{model}/gselect
        for _ in $(seq {iterations}); do
            gmm-global-acc-stats --gselect=ark,s,cs:{model}/gselect {model}/final.dubm {feats} {model}/acc
            gmm-global-est --remove-low-count-gaussians=false --min-gaussian-weight=0.0001 \\
                {model}/final.dubm {model}/acc {model}/final.dubm
        done
    """


def train_full(data, model, feat_type, iterations=4):
    feats = inputs(data, feat_type)
    return f"""
        gmm-global-to-fgmm {model}/final.dubm {model}/final.ubm
        gmm-gselect --n=20 {model}/final.dubm {feats} ark:{model}/gselect
        for _ in $(seq {iterations}); do
            fgmm-global-acc-stats --gselect=ark,s,cs:{model}/gselect {model}/final.ubm {feats} {model}/acc
            fgmm-global-est --remove-low-count-gaussians=false --min-gaussian-weight=0.0001 \\
                {model}/final.ubm {model}/acc {model}/final.ubm
        done
    """


def train_extractor(data, model, feat_type, dim, iterations, use_weights="false", samples=3):
    """With `dim` None, go on from the final.ie that is there."""
    feats = inputs(data, feat_type)
    start = f"ivector-extractor-init --ivector-dim={dim} --use-weights={use_weights} {model}/final.ubm {model}/final.ie"
    return f"""
        {start if dim else ""}
        {posteriors(f"{model}/final.ubm", feats)} > {model}/post
        for _ in $(seq {iterations}); do
            ivector-extractor-acc-stats --num-threads=1 --compute-auxf=false --num-samples-for-weights={samples} \\
                {model}/final.ie {feats} ark,s,cs:{model}/post {model}/acc
            ivector-extractor-est --num-threads=1 {model}/final.ie {model}/acc {model}/final.ie
        done
        rm {model}/acc {model}/post
    """
