"""The settings of a neural training: conf/train_*.conf."""

from dataclasses import dataclass

from voxstage.errors import require
from voxstage.extractors.tdnn.networks import Architecture
from voxstage.training.augmentation import speed_factors


@dataclass(frozen=True)
class TrainConfig:
    """docs/training.md explains each one."""

    channels: int = 1024
    bottleneck: int = 128
    res2net_scale: int = 8
    embedding_dim: int = 192
    whiten_pooling: bool = False

    epochs: float = 10.0
    max_steps: int = 0
    batch_size: int = 256
    chunk_frames: int = 200
    learning_rate: float = 0.002
    weight_decay: float = 0.05
    margin: float = 0.2
    scale: float = 30.0
    final_share: float = 0.0
    final_margin: float = 0.5
    final_chunk_frames: int = 600

    speeds: str = "0.9,1,1.1"
    corrupted_copies: int = 1
    corrupted_share: float = 0.5
    telephone: bool = False
    equaliser: float = 0.0
    mask_frames: int = 10
    mask_bins: int = 8

    validation_share: float = 0.08
    num_processes: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("channels", "bottleneck", "res2net_scale", "embedding_dim", "epochs", "learning_rate", "scale"):
            require(getattr(self, name) > 0, f"--{name.replace('_', '-')} must be above 0")
        for name in (
            "max_steps",
            "weight_decay",
            "corrupted_copies",
            "equaliser",
            "mask_frames",
            "mask_bins",
            "num_processes",
            "seed",
        ):
            require(getattr(self, name) >= 0, f"--{name.replace('_', '-')} must not be negative")
        for name in ("margin", "final_margin", "final_share", "corrupted_share", "validation_share"):
            require(0 <= getattr(self, name) < 1, f"--{name.replace('_', '-')} must lie from 0 up to 1")
        require(self.batch_size >= 2 * max(1, self.num_processes), "--batch-size must give each process two chunks")
        require(min(self.chunk_frames, self.final_chunk_frames) >= 20, "a chunk needs at least 20 frames")
        require(self.channels % self.res2net_scale == 0, "--channels must be a multiple of --res2net-scale")
        self.speed_factors()

    def speed_factors(self) -> list[float]:
        return speed_factors(self.speeds)

    def architecture(self, kind: str, features: int) -> Architecture:
        common = {"lin_neurons": self.embedding_dim}
        if kind == "xvector":
            widths = [*[self.channels] * 4, round(self.channels * 1500 / 512)]
            return Architecture(kind, common | {"in_channels": features, "tdnn_channels": widths})
        sizes = {
            "attention_channels": self.bottleneck,
            "se_channels": self.bottleneck,
            "res2net_scale": self.res2net_scale,
        }
        return Architecture(
            kind, common | sizes | {"input_size": features, "channels": [*[self.channels] * 4, 3 * self.channels]}
        )
