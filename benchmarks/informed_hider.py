"""Train a hider through the sanitizer, and measure how many bits a megapixel it gets past it at 38 dB.

The receiver knows neither the warp nor the cover. A short run gives a lower bound on what an attacker can do.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from public_hiders import to_pixels, to_tensor
from torch import Tensor, nn
from torch.nn import functional as F
from treatments import list_photos, load_pixels

from pixward.files.frames import FrameSanitizer
from pixward.sanitization.arrays import Array

_CELL_SIZE, _BITS_PER_CELL, _FEATURE_COUNT = 32, 8, 32
_BITS_PER_MEGAPIXEL = _BITS_PER_CELL * 1e6 / _CELL_SIZE**2
_TEXTURE_SIZE = 8
_RMS_ERROR = 3.1 / 255


class InformedHider(nn.Module):
    """Each bit of a cell selects one of two learned textures. The receiver reads learned filters' energy."""

    def __init__(self) -> None:
        super().__init__()
        self.textures = nn.Parameter(torch.randn(2 * _BITS_PER_CELL, 3, _TEXTURE_SIZE, _TEXTURE_SIZE))
        self.filters = nn.Conv2d(
            3, _FEATURE_COUNT, 2 * _TEXTURE_SIZE, _TEXTURE_SIZE, _TEXTURE_SIZE // 2, bias=False
        )
        cell_steps = _CELL_SIZE // _TEXTURE_SIZE
        self.head = nn.Sequential(
            nn.AvgPool2d(cell_steps),
            nn.BatchNorm2d(_FEATURE_COUNT),
            nn.Conv2d(_FEATURE_COUNT, _BITS_PER_CELL, 1),
        )

    def hide(self, cover: Tensor, bits: Tensor) -> Tensor:
        choices = F.interpolate(torch.cat([bits, 1 - bits], 1), scale_factor=_CELL_SIZE // _TEXTURE_SIZE)
        pattern = F.conv_transpose2d(choices, self.textures, stride=_TEXTURE_SIZE)
        return cover + _RMS_ERROR * pattern / pattern.square().mean().sqrt()

    def reveal(self, container: Tensor) -> Tensor:
        detail = container - F.interpolate(
            F.avg_pool2d(container, _TEXTURE_SIZE), container.shape[2:], mode="bilinear"
        )
        return self.head(self.filters(50 * detail.clamp(-0.05, 0.05)).square().log1p())


def transmit_bits(hider: InformedHider, photo: Array) -> tuple[Tensor, Tensor]:
    """Random bits, and their logits after the sanitizer. Gradients see only its warp."""
    rows, columns = (length // _CELL_SIZE for length in photo.shape[:2])
    bits = torch.randint(2, (1, _BITS_PER_CELL, rows, columns)).float()
    container = hider.hide(to_tensor(photo[: rows * _CELL_SIZE, : columns * _CELL_SIZE]), bits)
    sanitizer = FrameSanitizer("standard")
    sanitized = to_tensor(np.array(sanitizer(Image.fromarray(to_pixels(container.detach())))))
    if warp := sanitizer.warps.get((0, 0, columns * _CELL_SIZE, rows * _CELL_SIZE)):
        for axis, resampler in ((2, warp.vertical), (3, warp.horizontal)):
            container = container.index_select(axis, torch.from_numpy(resampler.nearest_indices))
    return bits, hider.reveal(container + (sanitized - container).detach())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training_photos", type=Path)
    parser.add_argument("test_photos", type=Path)
    parser.add_argument("--steps", type=int, default=800)
    options = parser.parse_args()
    torch.manual_seed(0)
    hider, photos = InformedHider(), [load_pixels(path) for path in list_photos(options.training_photos)]
    optimizer = torch.optim.Adam([{"params": [parameter]} for parameter in hider.parameters()])
    learning_rates = [0.2, 0.005, 0.03, 0.03, 0.03, 0.03]  # textures, filters, and the head's four tensors
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rates, options.steps, pct_start=0.1)
    for photo in random.Random(0).choices(photos, k=options.steps):
        bits, logits = transmit_bits(hider, photo)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(logits, bits).backward()
        optimizer.step()
        schedule.step()

    hider.eval().requires_grad_(False)
    results = [transmit_bits(hider, load_pixels(path)) for path in list_photos(options.test_photos)]
    bits, logits = (
        torch.cat([tensor.flatten() for tensor in tensors]) for tensors in zip(*results, strict=True)
    )
    for name, sent in (("Informed hider", bits), ("Control", bits.roll(len(bits) // 3))):
        accuracy = ((logits > 0) == sent).float().mean()
        capacity = 1 - torch.distributions.Bernoulli(accuracy).entropy() / np.log(2)  # of a symmetric channel
        print(f"{name}: accuracy {accuracy:.3f}, {capacity * _BITS_PER_MEGAPIXEL:.0f} bits a megapixel")


if __name__ == "__main__":
    main()
