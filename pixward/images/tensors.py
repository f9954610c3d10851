"""The image convention: float tensors, N × C × H × W, in [0, 1], stored with 8 bits."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pixward.errors import PixwardError


def to_uint8(images: Tensor) -> Tensor:
    return (images.float().clamp(0, 1) * 255).round().to(torch.uint8)


def from_uint8(pixels: Tensor) -> Tensor:
    return pixels.float() / 255


def quantize(images: Tensor) -> Tensor:
    """Round to the 256 levels of an 8-bit file."""
    return from_uint8(to_uint8(images))


def resize_to_square(images: Tensor, size: int) -> Tensor:
    return F.interpolate(images, (size, size), mode="bilinear", antialias=True)


def stretch_contrast(perturbations: Tensor) -> Tensor:
    """Scale each perturbation to fill [0, 1], with zero at 0.5."""
    return 0.5 + perturbations / (2 * perturbations.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-6))


def validate_images(images: Tensor) -> None:
    """Raise unless `images` follows the convention."""
    if not isinstance(images, Tensor) or not images.is_floating_point():
        actual = getattr(images, "dtype", type(images).__name__)
        raise PixwardError(f"images must be a float tensor in [0, 1], got {actual}. Divide uint8 by 255.")
    if images.ndim != 4 or 0 in images.shape:
        raise PixwardError(f"images must be a non-empty N × C × H × W batch, got {tuple(images.shape)}.")
    minimum, maximum = torch.stack(images.detach().aminmax()).tolist()
    if not 0 <= minimum <= maximum <= 1:  # also rejects NaN
        raise PixwardError(
            f"images must be in [0, 1], got values in [{minimum:g}, {maximum:g}]. "
            "Scale or clamp them, and normalize inside the model."
        )
