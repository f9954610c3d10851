"""The variational autoencoders that sanitize images."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixward.errors import PixwardError
from pixward.networks.half_resolution import create_residual_stack
from pixward.runtime.hashing import compute_image_seeds


class VAE(nn.Module):
    """Training samples the latent. `forward` decodes its mean, so it is deterministic."""

    channels: int

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and the logarithm of its variance."""
        raise NotImplementedError

    def decode(self, latents: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        mean, _ = self.encode(images)
        height, width = images.shape[2:]
        return self.decode(mean)[:, :, :height, :width].clamp(0, 1)


class DenseVAE(VAE):
    """SUDS as published: strided convolutions, a dense latent and a mirrored decoder, for one image size.

    Args:
        channels: 1 for grayscale, 3 for RGB.
        size: The height and width of the input, a multiple of 2 ** len(widths).
        latent: The number of latent variables.
        widths: The output widths of the strided convolutions.
    """

    def __init__(
        self, channels: int = 1, size: int = 32, latent: int = 128, widths: Sequence[int] = (32, 64, 128)
    ) -> None:
        super().__init__()
        self.channels, self.size = channels, size
        feature_size = size >> len(widths)
        feature_count = widths[-1] * feature_size**2
        self.encoder = nn.Sequential()
        for inputs, outputs in pairwise([channels, *widths]):
            self.encoder.extend(_append_norm_and_activation(nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False)))
        self.encoder.extend([nn.Flatten(), nn.Linear(feature_count, 2 * latent)])
        self.decoder = nn.Sequential(
            nn.Linear(latent, feature_count), nn.Unflatten(1, (widths[-1], feature_size, feature_size))
        )
        for inputs, outputs in pairwise(reversed(widths)):
            self.decoder.extend(
                _append_norm_and_activation(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False))
            )
        self.decoder.extend([nn.ConvTranspose2d(widths[0], channels, 4, 2, 1), nn.Sigmoid()])
        self.to(memory_format=torch.channels_last)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if images.shape[2:] != (self.size, self.size):
            raise PixwardError(
                f"This dense VAE takes {self.size} × {self.size} images, got {images.shape[2]} × "
                f"{images.shape[3]}. Resize them, or use a ConvVAE, which takes any size."
            )
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        return mean, log_variance

    def decode(self, latents: Tensor) -> Tensor:
        images: Tensor = self.decoder(latents)
        return images


class ConvVAE(VAE):
    """Fully convolutional, with its latent at half resolution, so it takes images of any size.

    Args:
        channels: 1 for grayscale, 3 for RGB.
        latent: Latent variables for each 2 × 2 block of pixels.
        width: The hidden channels of the encoder and of the decoder.
        blocks: The residual blocks of the encoder and of the decoder.
        dither: The amplitude of uniform output noise, in intensity levels, seeded by the image. It masks the
            smooth secret that an accurate VAE preserves in the low bits of a smooth cover.
    """

    # Matches the latents' unit variance to detail that spans only a few intensity levels.
    _GAIN = 8

    def __init__(
        self, channels: int = 3, latent: int = 8, width: int = 48, blocks: int = 1, dither: float = 0
    ) -> None:
        super().__init__()
        self.channels, self.dither = channels, dither
        self.encoder = create_residual_stack(4 * channels, 2 * latent, width, blocks)
        self.decoder = create_residual_stack(latent, 4 * channels, width, blocks)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        height, width = images.shape[2:]
        padded = F.pad(images, (0, width % 2, 0, height % 2), mode="replicate")
        mean, log_variance = self.encoder(F.pixel_unshuffle(self._GAIN * (padded - 0.5), 2)).chunk(2, dim=1)
        return mean, log_variance - 3

    def decode(self, latents: Tensor) -> Tensor:
        return F.pixel_shuffle(self.decoder(latents), 2) / self._GAIN + 0.5

    def forward(self, images: Tensor) -> Tensor:
        decoded = super().forward(images)
        if not self.dither:
            return decoded
        noise = [
            np.random.default_rng(seed).uniform(-1, 1, images.shape[1:])
            for seed in compute_image_seeds(images)
        ]
        return (decoded + self.dither / 255 * torch.from_numpy(np.stack(noise)).to(decoded)).clamp(0, 1)


def _append_norm_and_activation(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(layer.out_channels), nn.LeakyReLU(0.2, inplace=True)]
