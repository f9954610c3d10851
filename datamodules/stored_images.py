"""Decoded images in one safetensors file."""

from pathlib import Path
from typing import Any

from datamodules.base import LabeledImages, TensorImages
from datamodules.loaders import TensorLoader
from pixward.serialization.tensors import read_tensors

IMAGE_SET_KIND = "image set"


class StoredImages(TensorImages):
    """The images that a command has read from a directory.

    Args:
        file: Holds the tensors `images` and `labels`.
        is_test_set: All images are test data, served in order. Otherwise none is.
    """

    def __init__(self, file: str, is_test_set: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.file, self.is_test_set = Path(file), is_test_set

    def read(self, train: bool) -> LabeledImages:
        tensors = read_tensors(self.file, IMAGE_SET_KIND)
        count = 0 if train == self.is_test_set else None
        return tensors["images"][:count], tensors["labels"][:count]

    def test_dataloader(self) -> TensorLoader:
        return self._create_eval_loader(self.read(train=False))
