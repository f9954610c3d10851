"""A small image-to-image network that a CPU trains in minutes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        output_layer = nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(output_layer.weight)
        super().__init__(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True), output_layer)

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = super().forward(features)  # type: ignore[no-untyped-call]
        return features + residual


def create_residual_stack(inputs: int, outputs: int, width: int, blocks: int) -> nn.Sequential:
    stack = nn.Sequential(
        nn.Conv2d(inputs, width, 3, padding=1),
        *(ResidualBlock(width) for _ in range(blocks)),
        nn.Conv2d(width, outputs, 3, padding=1),
    )
    stack.to(memory_format=torch.channels_last)
    return stack


class HalfResolution(nn.Module):
    """A residual network between a 2 × 2 pixel unshuffle and a pixel shuffle.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        width: The number of hidden channels.
        blocks: The number of residual blocks.
        gain: Scales the input. A higher gain speeds up learning a low-amplitude signal.
    """

    def __init__(self, inputs: int, outputs: int, width: int = 40, blocks: int = 2, gain: float = 2) -> None:
        super().__init__()
        self.gain = gain
        self.body = create_residual_stack(4 * inputs, 4 * outputs, width, blocks)

    def forward(self, images: Tensor) -> Tensor:
        return F.pixel_shuffle(self.body(F.pixel_unshuffle(self.gain * (images - 0.5), 2)), 2)
