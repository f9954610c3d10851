"""Views: transformed copies of an image, on which an adversarial perturbation tends to lose its effect.

Each module maps N × C × H × W images, and optionally one seed for each, to N × V × C × H × W.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Literal, TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixward.errors import PixwardError, validate_range
from pixward.images.resampling import convolve_separable

type Seeds = Sequence[int] | None

_BINOMIAL_TAPS = (0.25, 0.5, 0.25)


class View(TypedDict, total=False):
    """One view. The operations apply in this order, and those that are omitted change nothing."""

    right: float  # pixels
    down: float
    angle: float  # degrees, counterclockwise
    zoom: float
    flip: bool
    blur: float  # the weight of a 3 × 3 binomial blur, from 0 to 1
    noise: float  # standard deviation


class Warps(nn.Module):
    """Any list of views, in one batched and differentiable resampling.

    Args:
        views: The views.
        jitter: Each angle is offset by up to this many degrees, sampled for every image and view.
        shift_jitter: The same for shifts, in pixels.
        zoom_jitter: The same for zooms.
        interpolation: How to sample between pixels.
        fill: How to sample outside the image.
    """

    poses: Tensor  # V × 4: right, down, angle and zoom
    jitter_ranges: Tensor

    def __init__(
        self,
        views: Sequence[View],
        jitter: float = 0,
        shift_jitter: float = 0,
        zoom_jitter: float = 0,
        interpolation: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
        fill: Literal["zeros", "border", "reflection"] = "zeros",
    ) -> None:
        super().__init__()
        if not views:
            raise PixwardError("views must hold at least one view, got none.")
        for view in views:
            validate_range("zoom", view.get("zoom"), 0, exclusive=True)
            validate_range("blur", view.get("blur"), 0, 1)
            validate_range("noise", view.get("noise"), 0)
        self.views, self.interpolation, self.fill = list(views), interpolation, fill
        self._flips = tuple(bool(view.get("flip")) for view in views)
        poses = [[v.get("right", 0), v.get("down", 0), v.get("angle", 0), v.get("zoom", 1)] for v in views]
        buffers = {"poses": poses, "jitter_ranges": [shift_jitter, shift_jitter, jitter, zoom_jitter]}
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def extra_repr(self) -> str:
        return f"{self.views}, {self.jitter_ranges.tolist()}, {self.interpolation}, {self.fill}"

    def forward(self, images: Tensor, seeds: Seeds = None) -> Tensor:
        """Without `seeds`, the operating system supplies the randomness, whatever was seeded or forked."""
        generators = [*map(np.random.default_rng, seeds)] if seeds else [np.random.default_rng()]
        shape = len(images) // len(generators), len(self.views), 4
        samples = np.concatenate([generator.uniform(-1, 1, shape) for generator in generators], dtype="f4")
        jitter = torch.from_numpy(samples).to(images.device, non_blocking=True)
        axes = _get_grid_axes(*images.shape[2:], self._flips, images.device)
        return self._render(images, jitter, axes, partial(_sample_noise, generators))

    def forward_traceable(self, images: Tensor) -> Tensor:
        """Like `forward`, with torch's own random operators, which `torch.export` can capture."""
        jitter = 2 * torch.rand(images.shape[0], len(self.views), 4, device=images.device) - 1
        axes = _create_grid_axes(images.shape[2], images.shape[3], self._flips, images.device)
        return self._render(images, jitter, axes, torch.randn_like)

    def _render(
        self, images: Tensor, jitter: Tensor, axes: Sequence[Tensor], sample_noise: Callable[[Tensor], Tensor]
    ) -> Tensor:
        grid = _compute_grid(self.poses.addcmul(self.jitter_ranges, jitter), *axes).to(images.dtype)
        stacked = F.grid_sample(images, grid, self.interpolation, self.fill, align_corners=False)
        warped = torch.unflatten(stacked, 2, (len(self.views), -1))
        if not any(view.get("blur") or view.get("noise") for view in self.views):
            return warped.transpose(1, 2)
        results = []
        for result, view in zip(warped.unbind(2), self.views, strict=True):
            if blur := view.get("blur"):
                result = result.lerp(convolve_separable(result, _BINOMIAL_TAPS), blur)
            if noise := view.get("noise"):
                result = result.add(sample_noise(result), alpha=noise).clamp_(0, 1)
            results.append(result)
        return torch.stack(results, dim=1)


class ShiftsAndRotations(Warps):
    """The paper's views: each shift along a cross, followed by each rotation. The defaults give 45.

    Args:
        angles: In degrees. The default is the paper's for MNIST.
        max_shift: The longest shift, in pixels.
        jitter: Each angle is offset by up to this many degrees, sampled for every image and view.
        interpolation: How to sample between pixels.
        fill: How to sample outside the image.
    """

    def __init__(
        self,
        angles: Sequence[float] = (-30, -15, 0, 15, 30),
        max_shift: int = 2,
        jitter: float = 0,
        interpolation: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
        fill: Literal["zeros", "border", "reflection"] = "zeros",
    ) -> None:
        validate_range("max_shift", max_shift, 0)
        shifts = [shift for shift in range(-max_shift, max_shift + 1) if shift]
        cross = [(0, 0), *((shift, 0) for shift in shifts), *((0, shift) for shift in shifts)]
        views = [View(right=right, down=down, angle=angle) for right, down in cross for angle in angles]
        super().__init__(views, jitter, interpolation=interpolation, fill=fill)


class Squeezes(nn.Module):
    """The two views of feature squeezing (Xu, Evans and Qi): bit-depth reduction, and a median filter."""

    def __init__(self, bits: int = 1, window: int = 2) -> None:
        super().__init__()
        validate_range("bits", bits, 1, 8)
        validate_range("window", window, 1)
        self.bits, self.window = bits, window

    def extra_repr(self) -> str:
        return f"bits={self.bits}, window={self.window}"

    def forward(self, images: Tensor, seeds: Seeds = None) -> Tensor:
        levels = 2**self.bits - 1
        rounded = images + ((images * levels).round() / levels - images).detach()
        padded = F.pad(images, (self.window // 2, (self.window - 1) // 2) * 2, mode="reflect")
        patches = padded.unfold(2, self.window, 1).unfold(3, self.window, 1).flatten(-2)
        return torch.stack([rounded, patches.kthvalue(self.window**2 // 2 + 1).values], dim=1)


def _create_grid_axes(height: int, width: int, flips: tuple[bool, ...], device: torch.device) -> list[Tensor]:
    """The factors of `_compute_grid` that do not depend on the pose. Their first axis is (x, y)."""
    aspect = height / width  # grid coordinates span [-1, 1] on both axes
    x, y = (torch.linspace(1 / size - 1, 1 - 1 / size, size, device=device) for size in (width, height))
    x = torch.stack([-x if flip else x for flip in flips])
    return [
        torch.stack([x, x / aspect])[:, :, None],
        torch.stack([-aspect * y, y])[:, None, :, None],
        torch.tensor([-2 / width, -2 / height], device=device)[:, None, None, None],
    ]


_get_grid_axes = lru_cache(16)(_create_grid_axes)


def _compute_grid(poses: Tensor, columns: Tensor, rows: Tensor, shift_scale: Tensor) -> Tensor:
    """The source of each output pixel, as N × (V · H) × W × 2, with an image's views stacked vertically.

    It is the sum of a term for each column and one for each row, several times faster than `affine_grid`.
    """
    poses = poses.mT[..., None, None]
    radians = poses[:, 2:3].deg2rad()
    cos_sin = torch.cat([radians.cos(), radians.sin()], dim=1) / poses[:, 3:]
    row_terms = (poses[:, :2] * shift_scale).addcmul(cos_sin.flip(1), rows)
    return (row_terms + cos_sin * columns).flatten(2, 3).permute(0, 2, 3, 1)


def _sample_noise(generators: list[np.random.Generator], images: Tensor) -> Tensor:
    """Standard normal noise on the images' device, from one generator for each image or one for all."""
    noise, source = torch.empty(images.shape, device=images.device), torch.Generator(images.device)
    for chunk, generator in zip(noise.chunk(len(generators)), generators, strict=True):
        chunk.normal_(generator=source.manual_seed(int(generator.integers(2**63))))
    return noise.to(images.dtype)
