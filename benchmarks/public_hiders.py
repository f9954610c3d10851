"""Forward passes of the published SteganoGAN and HiDDeN weights, in $PIXWARD_TEST_DATA/models."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from pixward.images.tensors import from_uint8, to_uint8
from pixward.sanitization.arrays import Array


def to_tensor(pixels: Array) -> Tensor:
    return from_uint8(torch.from_numpy(pixels)).permute(2, 0, 1)[None]


def to_pixels(images: Tensor) -> Array:
    return np.ascontiguousarray(to_uint8(images)[0].permute(1, 2, 0).numpy())


@cache
def _load_weights(name: str) -> dict[str, Tensor]:
    return load_file(Path(os.environ["PIXWARD_TEST_DATA"]) / "models" / f"{name}.safetensors")


class _PublishedNetwork:
    def __init__(self, name: str) -> None:
        self.weights = _load_weights(name)

    def convolve(self, layer: str, *inputs: Tensor) -> Tensor:
        features = torch.cat(inputs, 1).contiguous(memory_format=torch.channels_last)
        return F.conv2d(
            features, self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"], padding="same"
        )

    def normalize(self, layer: str, features: Tensor) -> Tensor:
        names = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(features, *(self.weights[f"{layer}.{name}"] for name in names))


class SteganoGAN(_PublishedNetwork):
    """A modulation with 8 chips for each pixel."""

    def __init__(self) -> None:
        super().__init__("steganogan_dense")

    def get_shape(self, pixels: Array) -> tuple[int, ...]:
        return 8, *pixels.shape[:2]

    def embed(self, pixels: Array, symbols: Array) -> Array:
        image, data = 2 * to_tensor(pixels) - 1, torch.from_numpy(symbols > 0)[None].float()
        return to_pixels((image + self._run_dense_network("encoder", image, data) + 1) / 2)

    def receive(self, pixels: Array) -> Array:
        return self._run_dense_network("decoder", 2 * to_tensor(pixels) - 1)[0].sign().numpy()

    def _run_dense_network(self, name: str, image: Tensor, *data: Tensor) -> Tensor:
        features: list[Tensor] = []
        for block in (f"{name}.conv{index}" for index in (1, 2, 3)):
            output = self.convolve(f"{block}.0", *([*features, *data] if features else [image]))
            features.append(self.normalize(f"{block}.2", F.leaky_relu_(output)))
        return self.convolve(f"{name}.conv4.0", *features, *data)


class HiDDeN(_PublishedNetwork):
    BIT_COUNT = 30

    def encode(self, pixels: Array, bits: Array) -> Array:
        features = image = 2 * to_tensor(pixels) - 1
        for index in range(4):
            features = self._run_block(f"encoder.conv_layers.{index}", features)
        planes = torch.from_numpy(bits).float()[None, :, None, None].expand(-1, -1, *image.shape[2:])
        features = self._run_block("encoder.after_concat_layer", planes, features, image)
        return to_pixels((self.convolve("encoder.final_layer", features) + 1) / 2)

    def decode(self, pixels: Array) -> Array:
        features = 2 * to_tensor(pixels) - 1
        for index in range(8):
            features = self._run_block(f"decoder.layers.{index}", features)
        weight, bias = self.weights["decoder.linear.weight"], self.weights["decoder.linear.bias"]
        return (F.linear(features.mean((2, 3)), weight, bias)[0] > 0.5).numpy()

    def _run_block(self, block: str, *inputs: Tensor) -> Tensor:
        return self.normalize(f"{block}.layers.1", self.convolve(f"{block}.layers.0", *inputs)).relu_()
