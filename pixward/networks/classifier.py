"""The classifier of the detection paper."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pixward.errors import PixwardError


class CNN(nn.Sequential):
    """Carlini's network: two unpadded convolutions and a max-pool, twice, then two dense layers.

    Args:
        channels: 1 for grayscale, 3 for RGB.
        size: The height and width of the input, in pixels.
        classes: The number of logits.
        widths: The output widths of the four convolutions and the two dense layers.
        dropout: The dropout rate between the dense layers.
    """

    def __init__(
        self,
        channels: int = 1,
        size: int = 28,
        classes: int = 10,
        widths: Sequence[int] = (32, 32, 64, 64, 200, 200),
        dropout: float = 0.5,
    ) -> None:
        conv1, conv2, conv3, conv4, dense1, dense2 = widths
        feature_size = ((size - 4) // 2 - 4) // 2
        super().__init__(
            *_create_conv_block(channels, conv1, conv2),
            *_create_conv_block(conv2, conv3, conv4),
            nn.Flatten(),
            nn.Linear(conv4 * feature_size**2, dense1),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            nn.Linear(dense1, dense2),
            nn.ReLU(inplace=True),
            nn.Linear(dense2, classes),
        )
        self.image_shape = (channels, size, size)
        for layer in list(self)[:-1]:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1:] != self.image_shape:
            raise PixwardError(
                f"This CNN expects C × H × W = {self.image_shape}, got {tuple(images.shape[1:])}. "
                "Set its channels and size to the data's."
            )
        logits: Tensor = super().forward(2 * images - 1)  # type: ignore[no-untyped-call]
        return logits


def _create_conv_block(in_channels: int, hidden_channels: int, out_channels: int) -> list[nn.Module]:
    # Pooling commutes with ReLU, so pooling first saves three quarters of the ReLU.
    return [
        nn.Conv2d(in_channels, hidden_channels, 3),
        nn.ReLU(inplace=True),
        nn.Conv2d(hidden_channels, out_channels, 3),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
    ]
