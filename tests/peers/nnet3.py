"""x-vector networks that real Kaldi makes, with the nodes that its layer descriptions expand to, and seeded weights."""

import re

import numpy as np

from tests.peers import kaldi

FEATURES = 30
MFCC = f"--low-freq=20\n--high-freq=7600\n--num-mel-bins=30\n--num-ceps={FEATURES}\n--snip-edges=false\n"
VAD = (
    "--vad-energy-threshold=5.5\n--vad-energy-mean-scale=0.5\n--vad-proportion-threshold=0.12\n--vad-frames-context=2\n"
)
AFFINE = "NaturalGradientAffineComponent"


class Config:
    def __init__(self):
        self.lines = [f"input-node name=input dim={FEATURES}"]
        self.dims = {"input": FEATURES}
        self.last = "input"

    def add(self, name, kind, settings="", source=None, dim=None):
        """Without a `dim`, a component that keeps the last one's."""
        sizes = "" if dim else f"dim={self.dims[self.last]}"
        self.lines += [
            f"component name={name} type={kind} {sizes} {settings}",
            f"component-node name={name} component={name} input={source or self.last}",
        ]
        self.dims[name] = dim or self.dims[self.last]
        self.last = name
        return name

    def product(self, name, dim, offsets=(0,), kind=AFFINE, beside=()):
        parts = [f"Offset({self.last}, {frames})" if frames else self.last for frames in offsets]
        inputs = len(offsets) * self.dims[self.last] + sum(self.dims[other] for other in beside)
        source = f"Append({', '.join([*parts, *beside])})"
        return self.add(name, kind, f"input-dim={inputs} output-dim={dim}", source, dim)

    def layer(self, name, dim, offsets=(0,), norm="BatchNormComponent", beside=()):
        self.product(f"{name}.affine", dim, offsets, beside=beside)
        self.add(f"{name}.relu", "RectifiedLinearComponent", "self-repair-scale=1e-05")
        return self.add(f"{name}.norm", norm, "target-rms=0.9")

    def tdnnf(self, name, bottleneck, stride):
        bypass, dim = self.last, self.dims[self.last]
        before, after = (f"-{stride},0", f"0,{stride}") if stride else ("0", "0")
        linear = f"input-dim={dim} output-dim={bottleneck} use-bias=false time-offsets={before}"
        self.add(f"{name}.linear", "TdnnComponent", linear, dim=bottleneck)
        self.add(
            f"{name}.affine", "TdnnComponent", f"input-dim={bottleneck} output-dim={dim} time-offsets={after}", dim=dim
        )
        self.add(f"{name}.relu", "RectifiedLinearComponent")
        self.add(f"{name}.norm", "BatchNormComponent")
        self.add(f"{name}.dropout", "GeneralDropoutComponent", "dropout-proportion=0.2 continuous=true")
        self.add(f"{name}.noop", "NoOpComponent", source=f"Sum(Scale(0.66, {bypass}), {self.last})")

    def finish(self, dim, reach):
        width = self.dims[self.last]
        extraction = f"input-dim={width} input-period=1 output-period=1 include-variance=true"
        self.add("stats-extraction", "StatisticsExtractionComponent", extraction, dim=2 * width + 1)
        pooling = f"input-dim={2 * width + 1} input-period=1 left-context=0 right-context={reach} output-stddevs=true"
        self.add("stats-pooling", "StatisticsPoolingComponent", f"{pooling} num-log-count-features=0", dim=2 * width)
        self.last = "Round(stats-pooling, 1)"
        self.dims[self.last] = 2 * width
        self.layer("embedding", dim)
        self.layer("second", dim)
        self.product("output.affine", 50)
        self.add("output.log-softmax", "LogSoftmaxComponent")
        return "\n".join([*self.lines, f"output-node name=output input={self.last} objective=linear", ""])


def plain(config, width, norm="BatchNormComponent"):
    """Snyder et al., 2018."""
    for index, offsets in enumerate([range(-2, 3), (-2, 0, 2), (-3, 0, 3), (0,)]):
        config.layer(f"tdnn{index}", width, offsets, norm)
    config.layer("wide", width * 1500 // 512, norm=norm)


def renormalised(config, width):
    """With the normalisation and the dropout of older recipes."""
    plain(config, width, "NormalizeComponent")
    config.add("dropout", "DropoutComponent", "dropout-proportion=0.25")


def extended(config, width):
    """Snyder et al., 2019."""
    for index, offsets in enumerate([range(-2, 3), (0,), (-2, 0, 2), (0,), (-3, 0, 3), (0,), (-4, 0, 4), (0,), (0,)]):
        config.layer(f"tdnn{index}", width, offsets)
    config.layer("wide", width * 1500 // 512)


def factorised(config, width):
    """Villalba et al., 2019: linear bottlenecks, with skip connections between them."""
    config.layer("tdnn", width, range(-2, 3))
    bottlenecks = []
    for index, stride in enumerate([2, 0, 3, 0, 3, 3, 3, 0]):
        skips = {3: bottlenecks[1:2], 5: bottlenecks[0:3:2], 7: bottlenecks[2:7:2]}.get(index, [])
        before, after = ((-stride, 0), (0, stride)) if stride else ((0,), (0,))
        bottlenecks.append(config.product(f"tdnn{index}.linear", width // 2, before, "LinearComponent"))
        config.layer(f"tdnn{index}", 2 * width, after, beside=skips)
    config.layer("wide", 4 * width)


def bypassed(config, width):
    """Factorised as by Kaldi's tdnnf-layer."""
    config.layer("tdnn", 2 * width, range(-2, 3))
    for index, stride in enumerate([1, 1, 0, 3, 3, 3]):
        config.tdnnf(f"tdnnf{index}", width // 4, stride)
    config.layer("wide", 3 * width)


KINDS = {kind.__name__: kind for kind in (plain, renormalised, extended, factorised, bypassed)}


def make(folder, kind, width, *, shortest=25, longest=10000, reach=None):
    """A model folder, with the network in text too as final.txt. `kind` adds the frame-level layers."""
    (folder / "conf").mkdir(parents=True)
    config = Config()
    kind(config, width)
    (folder / "nnet.config").write_text(config.finish(width, reach or longest))
    text = kaldi.run(f"nnet3-init --srand=1 --binary=false {folder}/nnet.config -")
    rng = np.random.default_rng(0)

    def statistics(match):
        """Roughly those of a rectified layer. The first one's input, the MFCCs, is far from unit variance."""
        is_first = match.start() < text.index("</BatchNormComponent>")
        deviations = rng.uniform(0.4, 1, len(match[1].split())) * (6 if is_first else 1)
        means = deviations * rng.uniform(0.5, 1, len(deviations))
        mean, variance = (" ".join(map(str, values)) for values in (means, deviations**2))
        return f"<Count> 1000 <StatsMean> [ {mean} ] <StatsVar> [ {variance} ]"

    (folder / "final.txt").write_text(
        re.sub(r"<Count> 0 <StatsMean> +\[(.*?)\]\s*<StatsVar> +\[.*?\]", statistics, text)
    )
    kaldi.run(f"nnet3-copy {folder}/final.txt {folder}/final.raw")
    files = {"min_chunk_size": shortest, "max_chunk_size": longest, "conf/mfcc.conf": MFCC, "conf/vad.conf": VAD}
    for name, content in (files | {"extract.config": "output-node name=output input=embedding.affine"}).items():
        (folder / name).write_text(f"{content}\n")
    return folder


def extract(model, data, out, chunk_size=None):
    """As Kaldi's speaker recipes do it."""
    shortest, longest = (int((model / f"{end}_chunk_size").read_text()) for end in ("min", "max"))
    return f"""
        mkdir -p {out}
        nnet3-xvector-compute --use-gpu=no --min-chunk-size={shortest} --chunk-size={chunk_size or longest} \\
            --cache-capacity=64 'nnet3-copy --nnet-config={model}/extract.config {model}/final.raw - |' \\
            'ark:{kaldi.CMN} scp:{data}/feats.scp ark:- | select-voiced-frames ark:- scp,s,cs:{data}/vad.scp ark:- |' \\
            ark,scp:{out}/xvector.ark,{out}/xvector.scp
        ivector-mean ark:{data}/spk2utt scp:{out}/xvector.scp \\
            ark,scp:{out}/spk_xvector.ark,{out}/spk_xvector.scp ark,t:{out}/num_utts.ark
    """
