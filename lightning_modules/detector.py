from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from lightning_modules.base import Batch, NetworkModule
from pixward.detection import Detector, compute_threshold
from pixward.errors import require_type, validate_range
from pixward.images.tensors import from_uint8
from pixward.metrics import compute_auroc
from pixward.runtime.cache import Cache
from pixward.runtime.distributed import ResultAccumulator, get_shard_slice
from pixward.serialization.tensors import Tensors, write_tensors

type IndexedBatch = tuple[Tensor, Tensor, Tensor]  # row indices, labels and the adversarial mask

_CHUNK_SIZE = 512  # images per cache entry, and per forward pass in validation


class DetectorModule(NetworkModule):
    """Trains a detector on `datamodules.Adversarial`, and tests it on benign images.

    Args:
        network: The detector.
        false_positive_rate: Sets the threshold after every epoch, on all benign validation images, including
            misclassified ones. With None the threshold is the paper's: a probability of one half.
    """

    network: Detector

    def __init__(self, network: nn.Module, false_positive_rate: float | None = 0.05, **kwargs: Any) -> None:
        super().__init__(require_type(network, Detector, "network"), **kwargs)
        validate_range("false_positive_rate", false_positive_rate, 0, 1, exclusive=True)
        self.false_positive_rate = false_positive_rate
        self._test_results = ResultAccumulator()
        self._validated_step: int | None = None

    def on_train_start(self) -> None:
        super().on_train_start()
        self._train_observations = self._observe_groups(self._datamodule.train_groups)

    def training_step(self, batch: IndexedBatch) -> Tensor:
        indices, labels, is_adversarial = batch
        loss = self.network.compute_loss(self._train_observations[indices], labels, is_adversarial)
        return self.log_training_loss(loss)

    def validation_step(self, batch: IndexedBatch) -> None:
        """The threshold needs the whole validation set, whatever the Trainer's batch limits are."""

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:
            self._run_validation()

    def on_train_epoch_end(self) -> None:
        """Keep the threshold current in the epochs that the Trainer does not validate."""
        super().on_train_epoch_end()
        if self._validated_step != self.global_step:
            self.network.eval()
            self._run_validation()
            self.network.train()

    def test_step(self, batch: Batch) -> Tensor:
        images, labels = batch
        logits, scores = self.network.compute_scores(self._get_observations(images, self.seed))
        correct = logits.argmax(1) == labels
        self._test_results.add(scores=scores, correct=correct)
        self.log_means(accuracy=correct, false_alarms=scores > self.network.threshold)
        return scores

    def on_test_epoch_end(self) -> None:
        self._write_results("clean", self._test_results.gather_and_reset())

    @torch.no_grad()
    def _run_validation(self) -> None:
        chunks = self._val_observations.split(_CHUNK_SIZE)
        scores = torch.cat([self.network.compute_scores(chunk)[1] for chunk in chunks]).float().cpu()
        self.require_finite(scores=scores)
        groups = self._datamodule.val_groups
        is_adversarial = torch.cat(
            [torch.full([len(group.images)], group.is_adversarial) for group in groups]
        )
        if self.trainer.state.fn == "fit" and self.false_positive_rate is not None:
            self.network.threshold.copy_(compute_threshold(scores[~is_adversarial], self.false_positive_rate))
        flagged = (scores > self.network.threshold.cpu()).float()
        metrics = {
            "val/auroc": compute_auroc(scores[~is_adversarial], scores[is_adversarial]).float(),
            "val/detected": flagged[is_adversarial].mean(),
            "val/false_alarms": flagged[~is_adversarial].mean(),
        }
        self.log_dict({name: value for name, value in metrics.items() if not value.isnan()}, prog_bar=True)
        self._write_results("validation", {"scores": scores, "adversarial": is_adversarial})
        self._validated_step = self.global_step

    @property
    def _datamodule(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @cached_property
    def _val_observations(self) -> Tensor:
        return self._observe_groups(self._datamodule.val_groups)

    @torch.no_grad()
    def _observe_groups(self, groups: Sequence[Any]) -> Tensor:
        """Observe every image once, divided among the ranks, and return all observations on each rank."""
        results, observations = ResultAccumulator(), []
        for group in tqdm(groups, "Observing", leave=False, delay=2, disable=None):
            if len(group.images):
                for chunk in filter(len, group.images[get_shard_slice()].split(_CHUNK_SIZE)):
                    images = from_uint8(chunk).to(self.device)
                    results.add(
                        observations=self._get_observations(images, (self.seed, group.observation_index))
                    )
                observations.append(results.gather_and_reset()["observations"])
        return torch.cat(observations).to(self.device)

    def _get_observations(self, images: Tensor, seed: object) -> Tensor:
        return self.network.get_cached_observations(images, Cache(self.trainer.default_root_dir), seed)

    def _write_results(self, name: str, columns: Tensors) -> None:
        path = Path(self.trainer.log_dir or ".") / f"{name}.safetensors"  # log_dir is a collective call
        if self.trainer.is_global_zero:
            write_tensors(path, "results", columns | {"threshold": self.network.threshold})
