"""The backdoor of the SUDS paper's case study."""

import torch
from lightning import LightningDataModule
from torch import nn

from datamodules.loaders import (
    TensorBatchDataset,
    TensorLoader,
    collect_dataset,
    create_tensor_loader,
    get_trainer_device,
)
from datamodules.wrapper import DataModuleWrapper
from pixward.errors import require_type, validate_range
from pixward.hiding import Hider, select_other_class_indices
from pixward.images.tensors import from_uint8, to_uint8


class Poisoned(DataModuleWrapper):
    """Replaces a fraction of the training images by containers, labeled with their secret's class.

    Args:
        base: The clean data. Validation and test images are not changed.
        hider: Creates the containers. Each secret is of another class than its cover.
        fraction: The fraction of the training images to poison.
        batch_size: For training.
    """

    def __init__(
        self, base: LightningDataModule, hider: nn.Module, fraction: float = 0.4, batch_size: int = 128
    ) -> None:
        super().__init__(base)
        validate_range("fraction", fraction, 0, 1)
        validate_range("batch_size", batch_size, 1)
        self.hider = require_type(hider, Hider, "hider").eval()
        self.fraction, self.batch_size = fraction, batch_size

    @torch.no_grad()
    def train_dataloader(self) -> TensorLoader:
        covers, cover_labels = collect_dataset(self.base.train_dataloader())
        count, generator = len(covers), torch.Generator().manual_seed(self.seed)
        secret_indices = select_other_class_indices(
            cover_labels, torch.randint(count, [count], generator=generator)
        )
        poisoned_indices = torch.randperm(count, generator=generator)[: round(count * self.fraction)]
        images, labels = covers.clone(), cover_labels.clone()
        labels[poisoned_indices] = cover_labels[secret_indices[poisoned_indices]]
        for indices in poisoned_indices.split(self.batch_size):
            secrets = from_uint8(covers[secret_indices[indices]])
            images[indices] = to_uint8(self.hider.hide(from_uint8(covers[indices]), secrets))
        dataset = TensorBatchDataset([images, labels], device=get_trainer_device(self))
        return create_tensor_loader(dataset, self.batch_size, self.seed)
