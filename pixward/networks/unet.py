"""The published hiding and reveal networks of DDH and UDH."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class UNet(nn.Module):
    """Halves the resolution once for each width, so height and width must be multiples of 2 ** levels."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int] = (64, 128, 256, 512, 512)) -> None:
        super().__init__()
        self.down = nn.ModuleList([nn.Conv2d(inputs, widths[0], 4, 2, 1)])
        self.up = nn.ModuleList(
            [nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(2 * widths[0], outputs, 4, 2, 1))]
        )
        for level, (outer, inner) in enumerate(pairwise(widths), start=2):
            innermost = level == len(widths)
            norm = nn.Identity() if innermost else nn.BatchNorm2d(inner)
            self.down.append(nn.Sequential(nn.LeakyReLU(0.2), nn.Conv2d(outer, inner, 4, 2, 1), norm))
            upsample = nn.ConvTranspose2d(inner if innermost else 2 * inner, outer, 4, 2, 1)
            self.up.insert(0, nn.Sequential(nn.ReLU(), upsample, nn.BatchNorm2d(outer)))

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = images
        skips = []
        for layer in self.down:
            features = layer(features)
            skips.append(features)
        features = self.up[0](skips.pop())
        for layer in self.up[1:]:
            features = layer(torch.cat([skips.pop(), features], dim=1))
        output: Tensor = features
        return output


class RevealCNN(nn.Sequential):
    """Six 3 × 3 convolutions at full resolution."""

    def __init__(self, channels: int, widths: Sequence[int] = (64, 128, 256, 128, 64)) -> None:
        super().__init__()
        for inputs, outputs in pairwise([channels, *widths]):
            self.extend(
                [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
            )
        self.extend([nn.Conv2d(widths[-1], channels, 3, padding=1), nn.Sigmoid()])
