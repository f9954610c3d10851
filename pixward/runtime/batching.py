"""Chunk sizes that run fastest on a device, and that bound memory."""

from collections.abc import Callable

import torch
from torch import Tensor

_CPU_CHUNK_PIXELS = 2**17  # the activations of larger chunks exceed the CPU cache
_ACCELERATOR_CHUNK_PIXELS = 2**21  # 2,048 CIFAR-10 images or 42 photos


def forward_in_chunks(network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Compute `network(images)` one chunk at a time."""
    chunk_count = get_chunk_count(images)
    if chunk_count == 1:
        return network(images)
    return torch.cat([network(chunk) for chunk in images.tensor_split(chunk_count)])


def get_chunk_count(images: Tensor, inputs_per_image: int = 1) -> int:
    """The number of equal chunks to split `images` into."""
    return max(1, round(len(images) / get_chunk_size(images, inputs_per_image)))


def get_chunk_size(images: Tensor, inputs_per_image: int = 1) -> int:
    """Images per chunk, if each is expanded to `inputs_per_image` network inputs."""
    pixel_count = _CPU_CHUNK_PIXELS if images.is_cpu else _ACCELERATOR_CHUNK_PIXELS
    return max(1, round(pixel_count / (inputs_per_image * images.shape[-2] * images.shape[-1])))
