from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from lightning_modules.base import Batch, NetworkModule
from pixward.errors import require_type, validate_range
from pixward.hiding import Hider
from pixward.images.tensors import from_uint8, quantize, to_uint8
from pixward.metrics import compute_mse, compute_psnr
from pixward.runtime.batching import get_chunk_size
from pixward.runtime.distributed import ResultAccumulator, get_shard_indices

_EXCESS_MSE_WEIGHT = 20


class HiderModule(NetworkModule):
    """Trains a hiding network and its reveal network jointly. Each cover's secret is the previous image.

    Args:
        network: A DDH or a UDH.
        secret_weight: The loss is the container's MSE plus this weight times the secret's MSE.
        container_psnr: Penalize only containers below this PSNR. Without it the perturbation keeps
            shrinking, which makes the hider fragile and too easy to defeat.
        distortions: Image-to-image modules that the secret must survive. Training steps cycle through them.
    """

    network: Hider

    def __init__(
        self,
        network: nn.Module,
        secret_weight: float = 0.75,
        container_psnr: float | None = None,
        distortions: Sequence[nn.Module] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(require_type(network, Hider, "network"), **kwargs)
        validate_range("secret_weight", secret_weight, 0)
        validate_range("container_psnr", container_psnr, 0)
        self.secret_weight, self.container_psnr = secret_weight, container_psnr
        self.distortions = nn.ModuleList(distortions).requires_grad_(False)
        self._eval_images = ResultAccumulator()

    def training_step(self, batch: Batch) -> Tensor:
        covers, secrets = batch[0], batch[0].roll(1, 0)
        containers = self.network.hide(covers, secrets).clamp(0, 1)
        received = containers + (quantize(containers) - containers).detach()
        if self.distortions:
            received = self.distortions[self.global_step % len(self.distortions)](received)
        secret_loss = compute_mse(self.network.reveal(received), secrets).mean()
        container_loss = self._compute_container_loss(compute_mse(containers, covers).mean())
        return self.log_training_loss(container_loss + self.secret_weight * secret_loss)

    def validation_step(self, batch: Batch) -> None:
        self._eval_images.add(images=to_uint8(batch[0]))

    def on_validation_epoch_end(self) -> None:
        """Pair the images over the whole set, so that pairs do not depend on batch size or world size."""
        images = self._eval_images.gather_and_reset()["images"]
        for indices in get_shard_indices(len(images)).split(get_chunk_size(images)):
            covers, secrets = (from_uint8(images[indices - offset].to(self.device)) for offset in (0, 1))
            containers = quantize(self.network.hide(covers, secrets))
            revealed = quantize(self.network.reveal(containers))
            self.log_means(
                container_psnr=compute_psnr(containers, covers), secret_psnr=compute_psnr(revealed, secrets)
            )

    test_step, on_test_epoch_end = validation_step, on_validation_epoch_end

    def predict_step(self, batch: Batch) -> Tensor:
        return quantize(self.network.hide(batch[0], batch[0].roll(1, 0)))

    def _compute_container_loss(self, mse: Tensor) -> Tensor:
        if self.container_psnr is None:
            return mse
        max_mse = 10 ** (-self.container_psnr / 10)
        return _EXCESS_MSE_WEIGHT * (mse - max_mse).relu()
