"""The base class of labeled image sets that fit in memory."""

from functools import cached_property
from typing import Literal

import torch
from lightning import LightningDataModule
from torch import Tensor

from datamodules.loaders import TensorBatchDataset, TensorLoader, create_tensor_loader, get_trainer_device
from pixward.errors import validate_range
from pixward.images.tensors import from_uint8, resize_to_square, to_uint8

type LabeledImages = tuple[Tensor, Tensor]  # N × C × H × W uint8, and N class indices


class TensorImages(LightningDataModule):
    """Subclasses implement `read`. The validation split is a fixed part of the training data.

    Args:
        batch_size: For training.
        eval_batch_size: For validation, `test` and `predict`.
        size: Resize the images to this height and width.
        flip: Mirror half of the training images.
        val_fraction: The fraction of the training data that is held out.
        train_limit: The maximum number of training images.
        val_limit: The maximum number of validation images.
        test_limit: The maximum number of images for `test`.
        predict_limit: The maximum number of images for `predict`.
        predict_split: The split that `predict` runs on.
        test_split: The split that `test` runs on. "val" serves the validation images in reverse order, to
            compare designs without using the test data.
        max_shift: Translate each training image by up to this many pixels on each axis, filling with zeros.
    """

    def __init__(
        self,
        batch_size: int = 128,
        eval_batch_size: int = 128,
        size: int | None = None,
        flip: bool = False,
        val_fraction: float = 0.1,
        train_limit: int | None = None,
        val_limit: int | None = None,
        test_limit: int | None = None,
        predict_limit: int | None = None,
        predict_split: Literal["train", "val", "test"] = "train",
        test_split: Literal["val", "test"] = "test",
        max_shift: int = 0,
    ) -> None:
        super().__init__()
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size
        self.size, self.flip, self.max_shift, self.val_fraction = size, flip, max_shift, val_fraction
        self.train_limit, self.val_limit = train_limit, val_limit
        self.test_limit, self.predict_limit = test_limit, predict_limit
        self.predict_split, self.test_split = predict_split, test_split
        self.seed = torch.initial_seed()
        limits = [f"{split}_limit" for split in ("train", "val", "test", "predict")]
        for name in ["batch_size", "eval_batch_size", "size", *limits]:
            validate_range(name, getattr(self, name), 1)
        validate_range("val_fraction", val_fraction, 0, 1, exclusive=True)
        validate_range("max_shift", max_shift, 0)

    def read(self, train: bool) -> LabeledImages:
        """Return the training or the test data: N × C × H × W uint8 images, and N class indices."""
        raise NotImplementedError

    def train_dataloader(self) -> TensorLoader:
        columns = self._select_split("train", self.train_limit)
        dataset = TensorBatchDataset(columns, self.flip, get_trainer_device(self), self.max_shift)
        return create_tensor_loader(dataset, self.batch_size, self.seed)

    def val_dataloader(self) -> TensorLoader:
        return self._create_eval_loader(self._select_split("val", self.val_limit))

    def test_dataloader(self) -> TensorLoader:
        columns = self._select_split(self.test_split, self.test_limit, reverse=self.test_split == "val")
        return self._create_eval_loader(columns)

    def predict_dataloader(self) -> TensorLoader:
        return self._create_eval_loader(self._select_split(self.predict_split, self.predict_limit))

    def _create_eval_loader(self, columns: LabeledImages) -> TensorLoader:
        return create_tensor_loader(TensorBatchDataset(columns), self.eval_batch_size)

    @cached_property
    def _training_data(self) -> LabeledImages:
        return self.read(train=True)

    def _select_split(self, split: str, limit: int | None, reverse: bool = False) -> LabeledImages:
        images, labels = self.read(train=False) if split == "test" else self._training_data
        # A fixed permutation makes any limit an unbiased sample, even of data that is sorted by class.
        indices = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
        if split != "test":
            val_count = max(1, round(len(indices) * self.val_fraction))
            indices = indices[:val_count] if split == "val" else indices[val_count:]
        indices = (indices.flip(0) if reverse else indices)[:limit]
        images = images[indices]
        if self.size is not None:
            images = torch.cat(
                [to_uint8(resize_to_square(from_uint8(chunk), self.size)) for chunk in images.split(1024)]
            )
        return images, labels[indices].long()
