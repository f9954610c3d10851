"""The sanitizers, for tensors."""

__lazy_modules__ = ["pixward.files.frames", "pixward.sanitization.arrays"]

from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pixward.errors import PixwardError
from pixward.files.frames import FrameSanitizer
from pixward.images.tensors import from_uint8, quantize, to_uint8, validate_images
from pixward.networks import VAE, NoiseSampler, Pyramid
from pixward.runtime.batching import forward_in_chunks
from pixward.sanitization.arrays import to_array, to_image
from pixward.sanitization.settings import Strength, get_settings
from pixward.serialization.networks import StoredNetwork

_PYRAMID_SCALES = {"light": 0.35, "standard": 1.0, "strong": 1.6}


class Sanitizer(nn.Module):
    """Destroys payloads that are hidden in images.

    Args:
        network: A trained network, or None for the sanitizer of `sanitize_file`, which runs on the CPU.
        strength: "light", "standard" or "strong". A VAE has only "standard".
        keep_geometry: False allows the warp, which destroys far more. A network never moves a pixel.
    """

    def __init__(
        self,
        network: VAE | Pyramid | None = None,
        strength: Strength = "standard",
        keep_geometry: bool = True,
    ) -> None:
        super().__init__()
        get_settings(strength)  # validates it
        if isinstance(network, VAE) and strength != "standard":
            raise PixwardError(f"strength must be 'standard' for a VAE, got {strength!r}.")
        if network is not None and not keep_geometry:
            raise PixwardError(f"keep_geometry must be True for a {type(network).__name__}, got False.")
        self.network, self.strength, self.keep_geometry = network, strength, keep_geometry
        self.eval()

    @classmethod
    def load(
        cls,
        name_or_directory: str | Path = "photos",
        strength: Strength = "standard",
        keep_geometry: bool = True,
    ) -> Self:
        """Load "photos", "mnist", "cifar10", or a directory from `pixward export`."""
        if name_or_directory == "photos":
            return cls(None, strength, keep_geometry)
        network = StoredNetwork.find(name_or_directory, "sanitizers").load()
        if not isinstance(network, VAE | Pyramid):
            raise PixwardError(
                f"{name_or_directory} must hold a VAE or a Pyramid, got a {type(network).__name__}."
            )
        return cls(network, strength, keep_geometry)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, where no image's result depends on the rest of its batch."""
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """The sanitized images, rounded to 8 bits."""
        validate_images(images)
        network = self.network
        channel_counts = [network.channels] if isinstance(network, VAE) else [1, 3]
        if images.shape[1] not in channel_counts:
            expected = "- or ".join(map(str, channel_counts))
            raise PixwardError(f"images must be {expected}-channel, got {images.shape[1]} channels.")
        if network is None:
            frames = map(to_image, to_uint8(images).permute(0, 2, 3, 1).cpu().numpy())
            pixels = np.stack(
                [to_array(FrameSanitizer(self.strength, self.keep_geometry)(frame)) for frame in frames]
            )
            return from_uint8(torch.from_numpy(pixels).to(images.device).permute(0, 3, 1, 2).contiguous())
        samplers = (
            []
            if isinstance(network, VAE)
            else [NoiseSampler(_PYRAMID_SCALES[self.strength], np.random.default_rng())]
        )
        return forward_in_chunks(lambda chunk: quantize(network(chunk.float(), *samplers)), images)
