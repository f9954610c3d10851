"""A small classifier whose passes are cheap enough for adversarial training on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class StridedCNN(nn.Sequential):
    """4 × 4 convolutions of stride 2, then two dense layers.

    Args:
        channels: 1 for grayscale images, 3 for color.
        size: The side of the square input, in pixels.
        classes: The number of logits.
        widths: The output channels of each convolution.
        hidden_width: The width of the first dense layer.
    """

    def __init__(
        self,
        channels: int = 1,
        size: int = 28,
        classes: int = 10,
        widths: Sequence[int] = (32, 64),
        hidden_width: int = 200,
    ) -> None:
        super().__init__()
        for in_channels, out_channels in pairwise([channels, *widths]):
            self.extend([nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1), nn.ReLU(inplace=True)])
        feature_count = widths[-1] * (size // 2 ** len(widths)) ** 2
        self.extend([nn.Flatten(), nn.Linear(feature_count, hidden_width), nn.ReLU(inplace=True)])
        self.append(nn.Linear(hidden_width, classes))
        self.image_shape = (channels, size, size)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = super().forward(2 * images - 1)  # type: ignore[no-untyped-call]
        return logits
