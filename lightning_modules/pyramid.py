from collections.abc import Mapping
from typing import Any

import torch
from numpy.random import default_rng
from torch import Tensor, nn

from lightning_modules.base import Batch, NetworkModule
from lightning_modules.synthetic_payloads import PAYLOAD_FAMILIES
from pixward.errors import require_type
from pixward.images.tensors import quantize
from pixward.metrics import compute_mse, compute_psnr
from pixward.networks import NoiseSampler, Pyramid
from pixward.runtime.hashing import compute_image_seeds
from pixward.runtime.seeding import seed_generators

_AMPLITUDES = (1 / 255, 4 / 255)  # the root mean square of real payloads


class PyramidModule(NetworkModule):
    """Trains a pyramid's gates to preserve the image, and to give the same output with or without a payload.

    Args:
        network: The pyramid.
        leakage_weights: For each family in `synthetic_payloads`, the weight of its leakage in the loss,
            beside the mean squared error on the 0–255 scale.
    """

    network: Pyramid

    def __init__(self, network: nn.Module, leakage_weights: Mapping[str, float], **kwargs: Any) -> None:
        super().__init__(require_type(network, Pyramid, "network"), **kwargs)
        self.leakage_weights = leakage_weights

    def training_step(self, batch: Batch) -> Tensor:
        images, _ = batch
        clean_output = self.network(images, NoiseSampler())
        loss = 255**2 * compute_mse(clean_output, images).mean()
        for family, weight in self.leakage_weights.items():
            loss = loss + weight * self._measure_leakage(family, images, clean_output).mean()
        return self.log_training_loss(loss)

    def validation_step(self, batch: Batch) -> None:
        for image, seed in zip(batch[0].split(1), compute_image_seeds(batch[0], self.seed), strict=True):
            seed_generators(seed)  # the payloads
            clean_output, sanitized = (
                self.network(image, NoiseSampler(1, generator)) for generator in (None, default_rng(seed))
            )
            leakages = {
                f"{family}_leak": self._measure_leakage(family, image, clean_output)
                for family in self.leakage_weights
            }
            self.log_means(clean_psnr=compute_psnr(quantize(sanitized), image), **leakages)

    test_step = validation_step

    def _measure_leakage(self, family: str, images: Tensor, clean_output: Tensor) -> Tensor:
        """The fraction of a payload's energy that reaches the output."""
        amplitudes = torch.empty_like(images[:, :1, :1, :1]).uniform_(*_AMPLITUDES)
        container_output = self.network(
            images + amplitudes * PAYLOAD_FAMILIES[family](images), NoiseSampler()
        )
        return compute_mse(container_output, clean_output) / amplitudes.flatten().square()
