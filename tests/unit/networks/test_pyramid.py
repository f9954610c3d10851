import numpy as np
import torch

from pixward.images import tiling
from pixward.networks import NoiseSampler, Pyramid


@torch.no_grad()
def test_tiled_output_matches_untiled_output_and_is_reproducible(monkeypatch):
    network, images = Pyramid(), 0.5 + 0.05 * torch.rand(1, 3, 150, 210)
    expected = network(images, NoiseSampler())
    monkeypatch.setattr(tiling, "_TILE_SIZE", 64)
    torch.testing.assert_close(network(images, NoiseSampler()), expected, atol=1e-4, rtol=0)
    first, second = (network(images, NoiseSampler(1, np.random.default_rng(0))) for _ in range(2))
    assert torch.equal(first, second)
