"""A residual classifier for small images."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class ResNet(nn.Sequential):
    """A pre-activation ResNet (He et al.) with one block per stage. Every stage halves the resolution.

    Its activation is SiLU, whose smooth gradient makes the short attacks of adversarial training stronger.

    Args:
        channels: 1 for grayscale images, 3 for color.
        size: The side of the square images that it is trained on, in pixels.
        classes: The number of logits.
        widths: The channels of each stage.
    """

    def __init__(
        self, channels: int = 3, size: int = 32, classes: int = 10, widths: Sequence[int] = (64, 128, 256)
    ) -> None:
        super().__init__(
            nn.Conv2d(channels, widths[0], 4, stride=2, padding=1, bias=False),
            _ResidualBlock(widths[0], widths[0], stride=1),
            *(_ResidualBlock(*stage_widths, stride=2) for stage_widths in pairwise(widths)),
            nn.BatchNorm2d(widths[-1]),
            nn.SiLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(widths[-1], classes),
        )
        self.image_shape = (channels, size, size)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = super().forward(2 * images - 1)  # type: ignore[no-untyped-call]
        return logits


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.BatchNorm2d(in_channels),
            nn.SiLU(),
            nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.SiLU(),
            nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False),
        )
        self.shortcut = nn.Sequential()
        if stride > 1:  # A strided 1 × 1 convolution on few channels crashes torch's CPU backward pass.
            self.shortcut.append(nn.AvgPool2d(stride, ceil_mode=True))
            self.shortcut.append(nn.Conv2d(in_channels, out_channels, 1, bias=False))

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.residual(features) + self.shortcut(features)
        return output
