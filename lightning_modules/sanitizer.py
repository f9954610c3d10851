from typing import Any

import torch
from torch import Tensor, nn

from lightning_modules.base import Batch, NetworkModule
from pixward.errors import require_type, validate_range
from pixward.images.tensors import quantize
from pixward.metrics import compute_mse, compute_psnr
from pixward.networks import VAE
from pixward.runtime.seeding import sample_image_noise


class SanitizerModule(NetworkModule):
    """Trains a VAE on clean images. It tests any image-to-image module, so baselines get the same test.

    Args:
        network: The sanitizer.
        kl_weight: The loss is the mean squared error, on the 0–255 scale, plus this weight times the mean KL.
    """

    def __init__(self, network: nn.Module, kl_weight: float = 1, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        validate_range("kl_weight", kl_weight, 0)
        self.kl_weight = kl_weight

    def training_step(self, batch: Batch) -> Tensor:
        return self.log_training_loss(self._compute_losses(batch[0]).mean())

    def validation_step(self, batch: Batch) -> None:
        self.log_means(loss=self._compute_losses(batch[0]))
        self.test_step(batch)

    def test_step(self, batch: Batch) -> None:
        images, _ = batch
        self.log_means(clean_psnr=compute_psnr(quantize(self(images)), images))

    def _compute_losses(self, images: Tensor) -> Tensor:
        vae = require_type(self.network, VAE, "A network to train as a sanitizer")
        mean, log_variance = vae.encode(images)
        noise = torch.randn_like(mean) if self.training else sample_image_noise(images, mean, self.seed)
        decoded = vae.decode(mean + (log_variance / 2).exp() * noise)
        height, width = images.shape[2:]
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).flatten(1).mean(1) / 2
        return 255**2 * compute_mse(decoded[:, :, :height, :width], images) + self.kl_weight * divergence
