"""What the evaluation callbacks share: they collect the images, shard the work, and log the results."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, distributed
from tqdm import tqdm

from attacks.base import validate_count
from pixward.errors import PixwardError
from pixward.images.tensors import to_uint8
from pixward.runtime.distributed import ResultAccumulator, get_shard_slice

GRID_IMAGE_COUNT = 10
_DEFAULT_BATCH_SIZE = 128
_MIN_BATCH_COUNT = 8  # So that a small data set has work for several ranks.
_RANK_WAIT_TIMEOUT = timedelta(days=14)


class EvaluationCallback(Callback):
    """Logs metrics to the Trainer's loggers as `name/…`, and writes files to its `log_dir` as `name.…`."""

    def __init__(self, name: str, limit: int | None) -> None:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise PixwardError(f"name must consist of letters, digits, '_', '.' and '-', got {name!r}.")
        if limit is not None:
            validate_count("limit", limit, 1)
        self.name, self.limit, self.seed = name, limit, torch.initial_seed()
        self._inputs = ResultAccumulator()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if sum(isinstance(other, EvaluationCallback) and other.name == self.name for other in callbacks) > 1:
            raise PixwardError(f"Two callbacks have name={self.name!r}. Give each its own name.")
        self.output_directory = Path(trainer.log_dir or ".")

    def collect_batch(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Sequence[Tensor],
        *_: Any,
        **__: Any,
    ) -> None:
        """A batch-end hook that stores the batch. The evaluation runs at the end of the epoch."""
        images, labels = batch[:2]
        indices = self._inputs.get_next_indices(len(images))
        count = None if self.limit is None else int((indices < self.limit).sum())
        self._inputs.add(images=to_uint8(images[:count]), labels=labels[:count])

    def gather_inputs(self) -> tuple[Tensor, Tensor]:
        """Return the uint8 images of all ranks, and their labels."""
        images, labels = self._inputs.gather_and_reset().values()
        return images, labels

    def iterate_rank_batches(
        self, trainer: Trainer, image_count: int, batch_size_range: tuple[int, int] | None = None
    ) -> Iterator[Tensor]:
        """Yield the indices of this rank's batches, then wait for the other ranks.

        The batches are the same for any world size. A kernel rounds differently for another batch size, and
        an attack would amplify that into different examples.
        """
        min_size, max_size = batch_size_range or (1, _get_loader_batch_size(trainer))
        batch_size = max(min_size, min(math.ceil(image_count / _MIN_BATCH_COUNT), max_size))
        batches = torch.arange(image_count).split(batch_size)[get_shard_slice()]
        with _wait_for_all_ranks():
            disable = None if _shows_progress(trainer) else True
            yield from tqdm(batches, self.name, leave=False, delay=1, disable=disable)

    def get_output_path(self, suffix: str) -> Path:
        return self.output_directory / f"{self.name}.{suffix}"

    def log_metrics(self, trainer: Trainer, metrics: Mapping[str, Tensor]) -> None:
        """NaN values, such as a mean over no images, are omitted."""
        prefixed = {
            f"{self.name}/{key}": value.float().cpu() for key, value in metrics.items() if not value.isnan()
        }
        trainer.callback_metrics.update(prefixed)
        for logger in trainer.loggers:
            logger.log_metrics({key: value.item() for key, value in prefixed.items()}, trainer.global_step)


def _shows_progress(trainer: Trainer) -> bool:
    return trainer.is_global_zero and trainer.progress_bar_callback is not None


def _get_loader_batch_size(trainer: Trainer) -> int:
    loader: Any = trainer.predict_dataloaders if trainer.predicting else trainer.test_dataloaders
    sampler = getattr(loader, "batch_sampler", None)
    return getattr(loader, "batch_size", None) or getattr(sampler, "batch_size", _DEFAULT_BATCH_SIZE)


@contextmanager
def _wait_for_all_ranks() -> Iterator[None]:
    """End the block with a barrier that outlasts the default timeout: ranks can finish hours apart."""
    if not distributed.is_initialized():
        yield
        return
    group: Any = distributed.new_group(timeout=_RANK_WAIT_TIMEOUT)
    distributed.barrier(group)  # NCCL connects on first use, which must happen while the ranks are in step.
    yield
    distributed.barrier(group)
    distributed.destroy_process_group(group)
