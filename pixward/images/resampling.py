"""Small fixed filters as sums of slices. On a CPU, torch's own are far slower with so few channels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def convolve_separable(images: Tensor, taps: Sequence[float], stride: int = 1) -> Tensor:
    """Separable convolution with `taps` along both axes, and replicate padding."""
    result = F.pad(images, [(len(taps) - stride) // 2] * 4, mode="replicate")
    for axis in (2, 3):
        first, *others = result.unfold(axis, len(taps), stride).unbind(-1)
        result = taps[0] * first
        for tap, shifted in zip(taps[1:], others, strict=True):
            result.add_(shifted, alpha=tap)
    return result


def box_blur(images: Tensor, window: int) -> Tensor:
    return convolve_separable(images, [1 / window] * window)


def downsample_2x(images: Tensor) -> Tensor:
    """The mean of each 2 × 2 block."""
    rows = images[:, :, ::2] + images[:, :, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)


def upsample_2x(images: Tensor) -> Tensor:
    """Bilinear interpolation."""
    left, middle, right = F.pad(images, [1] * 4, mode="replicate").unfold(3, 3, 1).unbind(-1)
    # A complex tensor is the fastest way to interleave two real ones.
    wide = torch.view_as_real(torch.complex(middle.lerp(left, 0.25), middle.lerp(right, 0.25))).flatten(3)
    above, middle, below = wide.unfold(2, 3, 1).unbind(-1)
    return torch.stack([middle.lerp(above, 0.25), middle.lerp(below, 0.25)], dim=3).flatten(2, 3)
