"""A trainable sanitizer for images of any size. Internally, pixels are on the 0–255 scale."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixward.images.resampling import box_blur, convolve_separable, downsample_2x, upsample_2x
from pixward.images.tiling import run_in_tiles

_LUMA = (0.299, 0.587, 0.114)
_YUV_TO_RGB = ((1, 0, 1.14), (1, -0.395, -0.581), (1, 2.032, 0))
_BINOMIAL = (1 / 8, 3 / 8, 3 / 8, 1 / 8)
_NOTCH = tuple(tap / 64 for tap in (1, -6, 15, 44, 15, -6, 1))  # removes only what alternates pixel by pixel
_MIN_GATE_ENERGY = 0.25  # the energy of a payload in the lowest bit, below which no gate opens
_CHROMA_ENERGY_THRESHOLD = 150  # colored text and pixel art reach it, and invisible payloads do not
_TILE_MARGIN = 20  # the receptive field radius of an octave, in its own pixels


@dataclass(frozen=True)
class NoiseSampler:
    """The strength and randomness of one forward pass. Without a generator it is deterministic."""

    strength: float = 1
    generator: np.random.Generator | None = None

    def spawn_for_tiles(self) -> Callable[[int], Self]:
        """Maps a tile index to a sampler, independently of the order in which threads run."""
        if self.generator is None:
            return lambda _: self
        seed = self.generator.integers(2**63, size=2).tolist()
        return lambda tile_index: replace(self, generator=np.random.default_rng([*seed, tile_index]))

    def sample_noise(self, reference: Tensor, channels: int = 1, cell_size: int = 1) -> Tensor:
        """Noise with a standard deviation of about `strength`, smooth over `cell_size` pixels."""
        assert self.generator is not None
        batch_size, _, height, width = reference.shape
        shape = batch_size, channels, -(-height // cell_size), -(-width // cell_size)
        words = self.generator.bit_generator.random_raw(-(-math.prod(shape) // 8))  # one byte for each sample
        noise = torch.from_numpy(words.view(np.uint8))[: math.prod(shape)].view(shape).to(reference)
        noise = noise.sub_(127.5).mul_(12**0.5 / 256 * self.strength)
        return noise if cell_size == 1 else F.interpolate(1.5 * noise, (height, width), mode="bilinear")


class Gate(nn.Module):
    """Maps the local energy of luma and chroma detail to the fraction of each that is kept."""

    def __init__(self, width: int) -> None:
        super().__init__()
        output_layer = nn.Conv2d(width, 2, 1)
        nn.init.zeros_(output_layer.weight)
        self.correction = nn.Sequential(
            nn.Conv2d(4, width, 3, padding=1), nn.ReLU(inplace=True), output_layer
        )

    def forward(self, luma: Tensor, chroma: Tensor, strength: float) -> Tensor:
        energy = torch.cat([luma, chroma], dim=1) / strength**2
        local_energy = box_blur(energy, 3)
        log_energies = torch.cat([local_energy, energy], dim=1).add_(_MIN_GATE_ENERGY).log().sub_(2.5)
        correction: Tensor = self.correction(log_energies)
        return correction.add(log_energies[:, :2], alpha=2).sigmoid() * (
            local_energy / (local_energy + _MIN_GATE_ENERGY)
        )


class NyquistFilter(nn.Module):
    """Removes detail near the Nyquist frequency, where deep hiders write, except at sharp edges."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = Gate(width)

    def forward(self, detail: Tensor, sampler: NoiseSampler) -> Tensor:
        grain = detail - convolve_separable(detail, _NOTCH)
        luma = _compute_luma(grain)
        chroma = grain - luma
        chroma_energy = downsample_2x(_compute_energy(chroma))
        luma_gain = self.gate(downsample_2x(luma * luma), chroma_energy, sampler.strength)[:, :1]
        # A fixed threshold, because a learned gate mistakes strong payloads for content.
        chroma_removed = 1 / (
            1 + (box_blur(chroma_energy, 3) / (_CHROMA_ENERGY_THRESHOLD * sampler.strength**2)) ** 3
        )
        return (detail - luma * upsample_2x(1 - luma_gain)).addcmul_(
            chroma, upsample_2x(chroma_removed), value=-1
        )


class Octave(nn.Module):
    """Removes the low-energy detail of one scale, and perturbs the rest, which masks the perturbation.

    Chroma detail is predicted from luma detail by local regression, which fits at most edges.
    """

    def __init__(self, width: int, noise: float, contrast: float, fringe: float, cell_size: int) -> None:
        super().__init__()
        self.gate = Gate(width)
        self.noise, self.contrast, self.fringe, self.cell_size = noise, contrast, fringe, cell_size

    def forward(self, detail: Tensor, sampler: NoiseSampler, fringe_kernel: Tensor | None) -> Tensor:
        luma = _compute_luma(detail)
        moments = downsample_2x(luma * detail)
        smoothed_moments = box_blur(moments, 7) + 8  # without evidence, detail is achromatic
        color_slopes = upsample_2x(smoothed_moments / _compute_luma(smoothed_moments))
        chroma = detail.addcmul(color_slopes, luma, value=-1)
        energy = _compute_luma(moments).clamp_min(0)
        luma_gain, chroma_gain = self.gate(
            energy, downsample_2x(_compute_energy(chroma)), sampler.strength
        ).chunk(2, dim=1)
        if fringe_kernel is None:
            return color_slopes * (luma * upsample_2x(luma_gain)) + chroma * upsample_2x(chroma_gain)

        # Watermarks that quantize a block's energy survive noise, but not a small change of contrast.
        inverse_amplitude = (box_blur(energy, 3) + 9).rsqrt()
        contrast = (
            1 + self.contrast * sampler.sample_noise(luma_gain, cell_size=self.cell_size) * inverse_amplitude
            if self.contrast
            else 1
        )
        output = (color_slopes * (luma * upsample_2x(luma_gain * contrast))).addcmul_(
            chroma, upsample_2x(chroma_gain)
        )
        if self.fringe:  # learned watermarks encode bits in the correlation of chroma with edges
            edges = F.pad(luma * upsample_2x(luma_gain * inverse_amplitude), [1] * 4, mode="replicate")
            output += F.conv2d(edges, self.fringe * fringe_kernel)
        if self.noise:
            output.addcmul_(sampler.sample_noise(luma), upsample_2x(luma_gain.sqrt()), value=self.noise)
        return output


class Pyramid(nn.Module):
    """Splits an image into octaves of detail, and keeps what learned gates classify as content.

    The three lists have one entry for each octave, the finest first, in 8-bit levels.

    Args:
        noise: Added to the luma detail that is kept.
        contrast: How far a random change of local contrast moves strong detail.
        fringe: The strength of random color fringes along edges.
        drift: The limit of a low-frequency offset of luma and chroma, for the smooth parts of photos.
        width: Channels inside each gate.
    """

    def __init__(
        self,
        noise: Sequence[float] = (0.7, 1, 0, 0),
        contrast: Sequence[float] = (0, 3, 1.5, 0),
        fringe: Sequence[float] = (0, 0, 20, 0),
        drift: float = 1.5,
        width: int = 8,
    ) -> None:
        super().__init__()
        self.drift = drift
        self.grain = NyquistFilter(width)
        self.octaves = nn.ModuleList(
            Octave(width, *settings, cell_size=max(1, 4 >> level))
            for level, settings in enumerate(zip(noise, contrast, fringe, strict=True))
        )

    def forward(self, images: Tensor, sampler: NoiseSampler | None = None) -> Tensor:
        """Gray or RGB images in [0, 1]. The default sampler is seeded by the operating system."""
        return self.sanitize_pixels(255 * images, sampler or NoiseSampler(1, np.random.default_rng())) / 255

    def sanitize_pixels(self, pixels: Tensor, sampler: NoiseSampler) -> Tensor:
        """The same on the 0–255 scale. With uint8 input, only tiles are converted to floats."""
        height, width = pixels.shape[2:]
        block_size = 2 ** len(self.octaves)
        if width % block_size or height % block_size:
            pixels = F.pad(pixels, (0, -width % block_size, 0, -height % block_size), mode="replicate")
        return self._sanitize_level(0, pixels, sampler)[:, :, :height, :width]

    def _sanitize_level(self, level: int, fine: Tensor, sampler: NoiseSampler) -> Tensor:
        if level == len(self.octaves):
            return fine
        coarse = run_in_tiles(
            lambda _, tile_pixels: convolve_separable(tile_pixels.float(), _BINOMIAL, stride=2),
            fine,
            margin=2,
            stride=2,
        )
        fringe_kernel = None if sampler.generator is None else _sample_fringe_kernel(coarse, sampler)
        get_tile_sampler = sampler.spawn_for_tiles()

        def refine_tile(tile_index: int, tile_pixels: Tensor, old_base: Tensor, new_base: Tensor) -> Tensor:
            detail = tile_pixels - upsample_2x(old_base)
            if level == 0:
                detail = self.grain(detail, sampler)
            output: Tensor = self.octaves[level](
                detail, get_tile_sampler(tile_index), fringe_kernel
            ) + upsample_2x(new_base)
            return (
                output
                if tile_pixels.is_floating_point()
                else output.round_().clamp_(0, 255).to(tile_pixels.dtype)
            )

        base = self._sanitize_level(level + 1, coarse, sampler)
        if level == 1 and sampler.generator is not None:
            base = base.add(_sample_drift(coarse, sampler), alpha=self.drift)
        return run_in_tiles(refine_tile, fine, coarse, base, margin=_TILE_MARGIN)


def _sample_fringe_kernel(images: Tensor, sampler: NoiseSampler) -> Tensor:
    """A random 3 × 3 kernel from luma to chroma. One for the whole image, or it would average out."""
    kernel = _compute_chroma(sampler.sample_noise(images[:1, :, :1, :1].expand(1, -1, 3, 3), images.shape[1]))
    for axis in (2, 3):  # fine patterns overwrite three times as much as broad ones, for the same error
        kernel = kernel - kernel.mean(axis, keepdim=True)
    return sampler.strength * F.normalize(kernel, dim=(1, 2, 3)).transpose(0, 1)


def _sample_drift(images: Tensor, sampler: NoiseSampler) -> Tensor:
    """A low-frequency offset. It is zero in flat areas, and at pure black and white."""
    cell_size = max(8, min(images.shape[2:]) // 5)
    steps = images.diff(dim=3, prepend=images[..., :1]).abs().amax(1, keepdim=True)
    texture_fraction = F.avg_pool2d((steps > 0.01).to(images), cell_size, ceil_mode=True)
    weight = F.interpolate((2.5 * texture_fraction - 0.75).clamp(0, 1), images.shape[2:], mode="bilinear")
    channels = images.shape[1]
    # Mostly at one limit or the other, as a quantized watermark survives wherever the offset is near zero.
    # The limit grows no further past the standard strength, where it would only invert such a watermark.
    yuv = (
        min(sampler.strength, 1)
        * (2 / sampler.strength * sampler.sample_noise(images, channels, cell_size)).tanh()
    )
    field = F.conv2d(yuv, images.new_tensor(_YUV_TO_RGB)[:channels, :channels, None, None])
    return field * weight * (torch.minimum(images, 255 - images) / 4).clamp(0, 1)


def _compute_luma(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.chunk(3, dim=1)
    return (_LUMA[0] * red).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])


def _compute_chroma(images: Tensor) -> Tensor:
    return images - _compute_luma(images)


def _compute_energy(detail: Tensor) -> Tensor:
    first, *others = detail.split(1, dim=1)
    total: Tensor = first * first
    for channel in others:
        total.addcmul_(channel, channel)
    return total.div_(detail.shape[1])
