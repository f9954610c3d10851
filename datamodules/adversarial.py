"""Benign images and adversarial examples, for training a detector."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from lightning import LightningDataModule
from torch import Tensor

from datamodules.loaders import (
    TensorBatchDataset,
    TensorLoader,
    collect_dataset,
    create_tensor_loader,
    get_trainer_device,
)
from datamodules.wrapper import DataModuleWrapper
from pixward.errors import PixwardError, validate_range
from pixward.images.tensors import from_uint8
from pixward.runtime.hashing import compute_image_seeds
from pixward.serialization.example_sets import ExampleSet


class ImageGroup(NamedTuple):
    images: Tensor  # uint8
    labels: Tensor
    is_adversarial: bool
    observation_index: int = 0  # groups of the same images with different indices get different random views


class Adversarial(DataModuleWrapper):
    """Trains on the example sets and their originals, in equal numbers.

    It validates on the examples of every tenth original, and on the validation images of `base` that are not
    originals of any example. Examples made from the test images of `base` are never used.

    A batch is (row indices, labels, adversarial mask). The indices refer to the concatenated `train_groups`
    or `val_groups`, so that the LightningModule can run its classifier on each image once, not in each epoch.

    Args:
        base: The benign data. `test` and `predict` get its images unchanged.
        examples: The example sets.
        batch_size: For training.
        observations_per_image: Observations of each training image. More than 1 helps only with random views.
        max_held_out_count: The maximum number of benign validation images.
    """

    def __init__(
        self,
        base: LightningDataModule,
        examples: Sequence[ExampleSet] = (),
        batch_size: int = 128,
        observations_per_image: int = 1,
        max_held_out_count: int | None = None,
    ) -> None:
        super().__init__(base)
        validate_range("batch_size", batch_size, 1)
        validate_range("observations_per_image", observations_per_image, 1)
        validate_range("max_held_out_count", max_held_out_count, 1)
        self.examples, self.batch_size = examples, batch_size
        self.observations_per_image, self.max_held_out_count = observations_per_image, max_held_out_count

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage in {"fit", "validate"}:
            self.base.setup("test")

    def train_dataloader(self) -> TensorLoader:
        dataset = TensorBatchDataset(_index_groups(self.train_groups), device=get_trainer_device(self))
        return create_tensor_loader(dataset, self.batch_size, self.seed)

    def val_dataloader(self) -> TensorLoader:
        columns = _index_groups(self.val_groups)
        return create_tensor_loader(TensorBatchDataset(columns), len(columns[0]))

    @cached_property
    def train_groups(self) -> list[ImageGroup]:
        groups = []
        for examples in self.examples:
            train_mask, _ = self._compute_split_masks(examples)
            benign, adversarial = train_mask & examples.correct, train_mask & examples.adversarial
            for observation_index in range(self.observations_per_image):
                groups += [
                    ImageGroup(examples.originals[benign], examples.labels[benign], False, observation_index),
                    ImageGroup(
                        examples.images[adversarial], examples.labels[adversarial], True, observation_index
                    ),
                ]
        if not any(group.is_adversarial and len(group.images) for group in groups):
            raise PixwardError(
                "The example sets contain no successful examples made from images outside the test data. "
                "Attack more training images, or use a stronger attack."
            )
        return groups

    @cached_property
    def val_groups(self) -> list[ImageGroup]:
        images, labels = collect_dataset(self.base.val_dataloader())
        image_ids, held_out_mask = _compute_image_ids(images), torch.ones(len(images), dtype=torch.bool)
        groups = []
        for examples in self.examples:
            held_out_mask &= ~torch.isin(image_ids, _compute_image_ids(examples.originals))
            mask = self._compute_split_masks(examples)[1] & examples.adversarial
            groups.append(ImageGroup(examples.images[mask], examples.labels[mask], True))
        if not held_out_mask.any():
            raise PixwardError(
                "Every validation image was attacked, so none can set the threshold. Attack fewer."
            )
        held_out_indices = held_out_mask.nonzero()[: self.max_held_out_count, 0]
        return [*groups, ImageGroup(images[held_out_indices], labels[held_out_indices], False)]

    @cached_property
    def _test_image_ids(self) -> Tensor:
        return _compute_image_ids(collect_dataset(self.base.test_dataloader())[0])

    def _compute_split_masks(self, examples: ExampleSet) -> tuple[Tensor, Tensor]:
        """The training and validation masks. An original is in the same split in every example set."""
        image_ids = _compute_image_ids(examples.originals)
        is_usable, is_validation = ~torch.isin(image_ids, self._test_image_ids), image_ids % 10 == 0
        return is_usable & ~is_validation, is_usable & is_validation


def _compute_image_ids(images: Tensor) -> Tensor:
    return torch.tensor(compute_image_seeds(from_uint8(images)), dtype=torch.long)


def _index_groups(groups: Sequence[ImageGroup]) -> list[Tensor]:
    labels = torch.cat([group.labels for group in groups])
    is_adversarial = torch.cat([torch.full([len(group.labels)], group.is_adversarial) for group in groups])
    return [torch.arange(len(labels)), labels, is_adversarial]
