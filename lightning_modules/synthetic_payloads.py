"""Synthetic payloads for training a sanitizer. Each has unit mean square."""

import random

import torch
from torch import Tensor
from torch.nn import functional as F


def sample_grain(reference: Tensor) -> Tensor:
    """Smooth images on carriers that alternate pixel by pixel, which is how deep hiders write."""
    batch_size, channels, height, width = reference.shape
    envelopes = _sample_smooth_noise(reference, 4 * channels, random.uniform(2, 16))[:, :, ::2, ::2]
    phases = envelopes.reshape(batch_size, channels, 4, height // 2, width // 2)
    return _normalize_power(F.pixel_shuffle((phases - phases.mean(2, keepdim=True)).flatten(1, 2), 2))


def sample_chroma_waves(reference: Tensor) -> Tensor:
    """Band-limited chroma noise, with the wavelengths that robust watermarks use."""
    cell_size = 2 ** random.uniform(1, 3.3)
    waves = _sample_smooth_noise(reference, reference.shape[1], cell_size)
    waves = waves - F.interpolate(
        F.avg_pool2d(waves, round(3 * cell_size)), reference.shape[2:], mode="bilinear"
    )
    return _normalize_power(waves - waves.mean(1, keepdim=True))


def sample_blocks(reference: Tensor) -> Tensor:
    """A luma offset for each block, as left by tools that quantize transform coefficients."""
    block_size = random.choice([1, 2, 2, 4])
    offsets = torch.randn_like(reference[:, :1, ::block_size, ::block_size])
    return _normalize_power(F.interpolate(offsets, reference.shape[2:]).expand_as(reference))


# The keys are part of metric names.
PAYLOAD_FAMILIES = {"grain": sample_grain, "colour": sample_chroma_waves, "blocks": sample_blocks}


def _sample_smooth_noise(reference: Tensor, channels: int, cell_size: float) -> Tensor:
    batch_size, _, height, width = reference.shape
    coarse = torch.randn(
        batch_size, channels, round(height / cell_size), round(width / cell_size), device=reference.device
    )
    return F.interpolate(coarse, (height, width), mode="bicubic")


def _normalize_power(patterns: Tensor) -> Tensor:
    return patterns / patterns.square().mean((1, 2, 3), keepdim=True).sqrt()
