"""Classic image distortions: the baselines for a learned sanitizer."""

import io
import math

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.v2 import functional as transforms

from pixward.errors import validate_range
from pixward.images.tensors import from_uint8, to_uint8
from pixward.runtime.seeding import sample_image_noise


class GaussianNoise(nn.Module):
    """In evaluation mode the noise depends only on the image and `seed`.

    Args:
        sigma: The standard deviation. The default is the SUDS paper's baseline.
        seed: Defaults to the seed of torch's global generator.
    """

    def __init__(self, sigma: float = 0.02, seed: int | None = None) -> None:
        super().__init__()
        validate_range("sigma", sigma, 0)
        self.sigma, self.seed = sigma, torch.initial_seed() if seed is None else seed

    def forward(self, images: Tensor) -> Tensor:
        noise = torch.randn_like(images) if self.training else sample_image_noise(images, images, self.seed)
        return (images + self.sigma * noise).clamp(0, 1)


class GaussianBlur(nn.Module):
    def __init__(self, sigma: float = 0.5) -> None:
        super().__init__()
        validate_range("sigma", sigma, 0, exclusive=True)
        self.sigma = sigma

    def forward(self, images: Tensor) -> Tensor:
        blurred: Tensor = transforms.gaussian_blur(images, 2 * math.ceil(3 * self.sigma) + 1, self.sigma)
        return blurred


class JPEG(nn.Module):
    """A round trip through Pillow's codec, with a straight-through gradient."""

    def __init__(self, quality: int = 75) -> None:
        super().__init__()
        validate_range("quality", quality, 0, 100)
        self.quality = quality

    def forward(self, images: Tensor) -> Tensor:
        decoded = torch.stack([self._encode_and_decode(pixels) for pixels in to_uint8(images).cpu()])
        return from_uint8(decoded).to(images) + (images - images.detach())

    def _encode_and_decode(self, pixels: Tensor) -> Tensor:
        transforms.to_pil_image(pixels).save(buffer := io.BytesIO(), "JPEG", quality=self.quality)
        decoded: Tensor = transforms.pil_to_tensor(Image.open(buffer))
        return decoded
