"""A network's last layer, replaced by the within-class whitening (WCCN) of its pooled statistics.

The trained layer keeps only what tells the training speakers apart. With a few dozen of them, that is too little.
"""

from typing import Any

import numpy as np
import torch

from voxstage.arrays import Array
from voxstage.scoring.lda import fit_lda
from voxstage.training.neural.examples import Examples

SHRINKAGE = 0.3  # tuned across LibriSpeech chapters
BATCH_SIZE, CHUNK_FRAMES = 64, 400


@torch.no_grad()
def whiten_pooling(network: torch.nn.Module, kind: str, examples: Examples, batches: int, seed: int) -> None:
    """The embedding is then as wide as the pooling."""
    modules: Any = network.eval()
    layer = modules.fc.conv if kind == "ecapa" else modules.blocks[-1].w
    pooled: list[Array] = []
    labels = []
    rng = np.random.default_rng(seed)
    with layer.register_forward_pre_hook(lambda _, inputs: pooled.append(inputs[0].flatten(1).cpu().numpy())):
        for _ in range(batches):
            chunks, classes = examples.batch(BATCH_SIZE, CHUNK_FRAMES, rng)
            network(torch.tensor(chunks, device=layer.weight.device))
            labels.append(classes)
    affine = fit_lda(np.concatenate(pooled), np.concatenate(labels), None, SHRINKAGE)
    transform = torch.tensor(affine, dtype=torch.float32, device=layer.weight.device)
    layer.weight = torch.nn.Parameter(transform[:, :-1].reshape(-1, *layer.weight.shape[1:]))
    layer.bias = torch.nn.Parameter(transform[:, -1])
