"""A directory of image files, decoded on demand."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import LightningDataModule
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from datamodules.class_directories import ClassDirectories, LabeledFile
from datamodules.loaders import ShardSampler, TensorLoader, augment_batch
from pixward.classifiers.preprocessing import ResizeAndCrop
from pixward.errors import PixwardError, Refused, validate_range
from pixward.files.decode import read_first_frame
from pixward.files.discovery import InputFile, escape_unprintable
from pixward.images.tensors import from_uint8, to_uint8
from pixward.runtime.hashing import compute_digest

_SHAPE_SAMPLE_COUNT = 32  # training images that determine the default size and channels
_MAX_CACHED_BYTES = 2**29  # of decoded images, per split and process


class ImageFolder(LightningDataModule):
    """Images in `root/CLASS/…`, or in `root/{train,val,test}/CLASS/…`, in any format that `sanitize` reads.

    A split without a directory of its own is a fixed fraction of each class, chosen by a hash of the file
    names. Images are scaled and center-cropped to a square. An unreadable file is skipped with a warning.

    Args:
        root: The directory.
        size: The side of the square, in pixels. By default the most common shorter side, up to `max_size`.
        max_size: The limit on the default `size`.
        channels: 1 or 3. By default 1 if the images are grayscale.
        batch_size: For training.
        eval_batch_size: For validation, `test` and `predict`.
        flip: Mirror half of the training images.
        max_shift: Translate each training image by up to this many pixels on each axis, filling with zeros.
        val_fraction: The fraction of the non-test images that is held out for validation.
        test_fraction: The fraction of all images that is held out for `test`.
        train_limit: The maximum number of training images.
        val_limit: The maximum number of validation images.
        test_limit: The maximum number of images for `test`.
        predict_limit: The maximum number of training images for `predict`.
        num_workers: Processes that decode images. With 0 the training process does.
    """

    def __init__(
        self,
        root: str,
        size: int | None = None,
        max_size: int = 64,
        channels: Literal[1, 3] | None = None,
        batch_size: int = 64,
        eval_batch_size: int = 64,
        flip: bool = False,
        max_shift: int = 0,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        train_limit: int | None = None,
        val_limit: int | None = None,
        test_limit: int | None = None,
        predict_limit: int | None = None,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        self.root, self.size, self.max_size, self.channels = Path(root), size, max_size, channels
        self.batch_size, self.eval_batch_size, self.num_workers = batch_size, eval_batch_size, num_workers
        self.flip, self.max_shift = flip, max_shift
        self.val_fraction, self.test_fraction = val_fraction, test_fraction
        self.train_limit, self.val_limit = train_limit, val_limit
        self.test_limit, self.predict_limit = test_limit, predict_limit
        self.seed = torch.initial_seed()
        limits = [f"{split}_limit" for split in ("train", "val", "test", "predict")]
        for name in ["size", "max_size", "batch_size", "eval_batch_size", *limits]:
            validate_range(name, getattr(self, name), 1)
        for name in ["max_shift", "num_workers"]:
            validate_range(name, getattr(self, name), 0)
        for name in ["val_fraction", "test_fraction"]:
            validate_range(name, getattr(self, name), 0, 1, exclusive=True)

    @cached_property
    def files(self) -> ClassDirectories:
        return ClassDirectories.scan(self.root, self.val_fraction, self.test_fraction)

    @cached_property
    def preprocess(self) -> ResizeAndCrop:
        sizes, is_gray = Counter[int](), True
        for file in self.files.splits["train"][:_SHAPE_SAMPLE_COUNT]:
            with suppress(Refused):
                image = read_image(file.path)
                sizes[min(image.size)] += 1
                is_gray &= image.mode[0] in "L1"
        if not sizes:
            raise PixwardError(f"None of the first {_SHAPE_SAMPLE_COUNT} images in {self.root} can be read.")
        size = self.size or min(sizes.most_common(1)[0][0], self.max_size)
        return ResizeAndCrop([self.channels or (1 if is_gray else 3), size, size], scaled=[size, size])

    def get_metadata(self) -> dict[str, Any]:
        """What a fit stores with its network, and fills the config's `${data.…}` placeholders from."""
        return {
            "class_names": self.files.class_names,
            "image_shape": self.preprocess.shape,
            "preprocessing": asdict(self.preprocess),
            "split": {
                "digest": self.files.compute_digest(self.root),
                "root_digest": compute_digest(self.root.resolve()),
                "val_fraction": self.val_fraction,
                "test_fraction": self.test_fraction,
            },
        }

    def get_fingerprint(self) -> str:
        """A digest of the files' names, sizes and modification times. It decodes no image."""
        paths = sorted(file.path for files in self.files.splits.values() for file in files)
        statuses = ((path.relative_to(self.root), path.stat()) for path in paths if path.exists())
        return compute_digest([f"{path} {status.st_size} {status.st_mtime_ns}" for path, status in statuses])

    def train_dataloader(self) -> TensorLoader:
        files = self.files.splits["train"][: self.train_limit]
        dataset = _ImageFileDataset(files, self.preprocess, self.flip, self.max_shift)
        return self._create_loader(dataset, self.batch_size, self.seed)

    def val_dataloader(self) -> TensorLoader:
        return self._create_eval_loader("val", self.val_limit)

    def test_dataloader(self) -> TensorLoader:
        return self._create_eval_loader("test", self.test_limit)

    def predict_dataloader(self) -> TensorLoader:
        return self._create_eval_loader("train", self.predict_limit)

    def _create_eval_loader(self, split: str, limit: int | None) -> TensorLoader:
        dataset = _ImageFileDataset(self.files.splits[split][:limit], self.preprocess)
        return self._create_loader(dataset, self.eval_batch_size)

    def _create_loader(
        self, dataset: _ImageFileDataset, batch_size: int, seed: int | None = None
    ) -> TensorLoader:
        return DataLoader(
            dataset,
            batch_size=batch_size,
            sampler=ShardSampler(range(len(dataset)), seed, batch_size),
            collate_fn=tuple,
            generator=torch.Generator(),  # otherwise each epoch advances the global generator
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,  # they hold the cache
        )


def read_image(path: Path) -> Image.Image:
    """Return the file's first frame, upright and in sRGB, or raise `Refused`."""
    return read_first_frame(InputFile(path, path))


class _ImageFileDataset(Dataset[list[Tensor]]):
    """Decodes whole batches, and caches images up to `_MAX_CACHED_BYTES`."""

    def __init__(
        self, files: Sequence[LabeledFile], preprocess: ResizeAndCrop, flip: bool = False, max_shift: int = 0
    ) -> None:
        self.files, self.preprocess, self.flip, self.max_shift = files, preprocess, flip, max_shift
        self._cache: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> list[Tensor]:
        return [column[0] for column in self.__getitems__([index])]

    def __getitems__(self, indices: list[int]) -> list[Tensor]:
        images, labels = [], []
        for index in indices:
            path, label = self.files[index]
            try:
                images.append(self._load_pixels(index))
                labels.append(label)
            except Refused as error:
                warnings.warn(escape_unprintable(f"Skipping {path}: {error}"), stacklevel=1)
        if not images:
            raise PixwardError(
                escape_unprintable(f"No image of a batch can be read. Remove or replace {path}.")
            )
        batch = augment_batch(torch.stack(images), indices, self.flip, self.max_shift)
        return [from_uint8(batch), torch.tensor(labels)]

    def _load_pixels(self, index: int) -> Tensor:
        if (pixels := self._cache.get(index)) is None:
            pixels = to_uint8(self.preprocess(read_image(self.files[index].path)))
            if (len(self._cache) + 1) * pixels.nbytes <= _MAX_CACHED_BYTES:
                self._cache[index] = pixels
        return pixels
