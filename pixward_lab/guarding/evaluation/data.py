"""The images that `--data` names."""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image
from tqdm import tqdm

from datamodules import CIFAR10, MNIST
from datamodules.class_directories import (
    ClassDirectories,
    find_split_directories,
    list_class_names,
    list_image_files,
    list_labeled_files,
    sort_pseudorandomly,
)
from datamodules.image_folder import read_image
from datamodules.loaders import collect_dataset
from pixward.classifiers.preprocessing import Transform
from pixward.errors import PixwardError, Refused
from pixward.files.discovery import escape_unprintable
from pixward.images.tensors import to_uint8
from pixward.runtime.hashing import compute_digest, compute_image_seeds

_DATA_SETS = {
    "mnist": (MNIST, [*"0123456789"]),
    "cifar10": (
        CIFAR10,
        ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
    ),
}


@dataclass
class ImageSet:
    names: list[str] = field(default_factory=list)
    images: list[Tensor] = field(default_factory=list)  # uint8, as the model takes them
    labels: list[int] = field(default_factory=list)  # indices into `DataSource.class_names`
    refused: dict[str, str] = field(default_factory=dict)  # the reason, by name
    excluded_count: int = 0


@dataclass(frozen=True)
class DataSource:
    description: str
    class_names: list[str]  # empty if the images have no labels
    entries: list[tuple[str, int, partial[Image.Image]]]  # name, label and decoder, in pseudorandom order
    is_directory: bool = True
    warning: str | None = None

    @classmethod
    def open(cls, data: str, training: Mapping[str, Any]) -> Self:
        """`training` is the model's training record. If it names this directory, the test split is used."""
        if data in _DATA_SETS:
            datamodule_class, class_names = _DATA_SETS[data]
            (datamodule := datamodule_class()).prepare_data()
            images, labels = collect_dataset(datamodule.test_dataloader())
            entries = [
                (f"image {index}", label, partial(to_pil_image, image))
                for index, (image, label) in enumerate(zip(images, labels.tolist(), strict=True))
            ]
            return cls(f"the {datamodule_class.__name__} test set", class_names, entries, is_directory=False)

        return cls._open_directory(Path(data), training.get("split"))

    @classmethod
    def _open_directory(cls, root: Path, split: Mapping[str, Any] | None) -> Self:
        """`split` describes how `ImageFolder` divided the model's training directory."""
        splits = find_split_directories(root)
        directory = splits.get("test") or splits.get("val") or splits.get("train") or root
        description, class_names, warning = str(directory), list_class_names(directory), None
        files: list[tuple[Path, int]] = [*list_labeled_files(directory, class_names)]
        if not class_names:
            files = [(path, 0) for path in sort_pseudorandomly(list_image_files(directory), directory)]
        elif scanned := ClassDirectories.from_record(root, split):
            description = f"the test split of {root}, which the model was not trained on"
            class_names, files = scanned.class_names, [*scanned.splits["test"]]
        elif directory == splits.get("train"):
            warning = "The directory has only a training split, so the figures may be too high."
        elif split and not splits and compute_digest(root.resolve()) == split["root_digest"]:
            warning = (
                "The model was trained on this directory, which has changed since. The split is unknown, "
                "so training images are included and the figures are too high."
            )
        entries = [
            (escape_unprintable(str(path.relative_to(root))), label, partial(read_image, path))
            for path, label in files
        ]
        return cls(escape_unprintable(description), class_names, entries, warning=warning)

    def iterate_images(self) -> Iterator[Image.Image]:
        for *_, decode in self.entries:
            with suppress(Refused):
                yield decode()

    def read_images(self, transform: Transform, limit: int | None, excluded_ids: Collection[int]) -> ImageSet:
        """Read up to `limit` images, except those whose pixel hash is excluded. Each refusal is reported."""
        result, total = ImageSet(), min(len(self.entries), limit or len(self.entries))
        for name, label, decode in tqdm(self.entries, "Reading", total, leave=False, delay=1, disable=None):
            if len(result.images) == limit:
                break
            try:
                pixels = transform(decode())
            except Refused as error:
                if not self.is_directory:
                    raise PixwardError(f"The model cannot take {self.description}. {error}") from error
                result.refused[name] = str(error)
                tqdm.write(f"{name}: refused. {error}", sys.stderr)
                continue
            if excluded_ids and compute_image_seeds(pixels[None])[0] in excluded_ids:
                result.excluded_count += 1
                continue
            result.names.append(name)
            result.images.append(to_uint8(pixels))
            result.labels.append(label)
        if not result.images:
            raise PixwardError(
                f"No image to evaluate in {self.description}: {len(result.refused)} were refused, and "
                f"{result.excluded_count} were used for calibration."
            )
        return result
