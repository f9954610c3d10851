"""The labeled files of a directory with one subdirectory per class, and their fixed split."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

from pixward.errors import PixwardError
from pixward.files.discovery import find_files
from pixward.files.formats import find_format
from pixward.runtime.hashing import compute_digest

_SPLIT_DIRECTORY_NAMES = {"train": ["train"], "val": ["val", "valid", "validation"], "test": ["test"]}


class LabeledFile(NamedTuple):
    path: Path
    label: int


@dataclass(frozen=True)
class ClassDirectories:
    class_names: list[str]  # sorted, as in torchvision
    splits: dict[str, list[LabeledFile]]  # "train", "val" and "test", each in a fixed pseudorandom order

    @classmethod
    def scan(cls, root: Path, val_fraction: float, test_fraction: float) -> Self:
        """Read `root/CLASS/…` or `root/train/CLASS/…`. A split without a directory is taken from "train"."""
        directories = find_split_directories(root) or {"train": root}
        class_names = list_class_names(directories["train"])
        if len(class_names) < 2:
            raise PixwardError(
                f"{directories['train']} must have at least 2 class subdirectories with images, "
                f"got {len(class_names)}."
            )
        splits = {split: list_labeled_files(path, class_names) for split, path in directories.items()}
        fractions = {"test": test_fraction, "val": val_fraction}
        for split, fraction in fractions.items():
            if split not in splits:
                splits[split], splits["train"] = _split_by_class(splits["train"], fraction)
            if not splits[split]:
                raise PixwardError(f"The {split} split of {root} has no images. Add images to each class.")
        return cls(class_names, splits)

    @classmethod
    def from_record(cls, root: Path, record: Mapping[str, Any] | None) -> Self | None:
        """Return the split that a fit recorded, if `root` has exactly the files that it was made from."""
        if record:
            with suppress(PixwardError):  # a directory that cannot be split is not the training directory
                scanned = cls.scan(root, record["val_fraction"], record["test_fraction"])
                return scanned if scanned.compute_digest(root) == record["digest"] else None
        return None

    def compute_digest(self, root: Path) -> str:
        """Identifies the split by its file names, wherever `root` is moved."""
        return compute_digest(
            {
                split: [file.path.relative_to(root).as_posix() for file in files]
                for split, files in self.splits.items()
            }
        )


def find_split_directories(root: Path) -> dict[str, Path]:
    """Return the directories of the splits, or nothing if the subdirectories of `root` are classes."""
    if not root.is_dir():
        raise PixwardError(f"{root} is not a directory.")
    directories = {
        split: root / name
        for split, names in _SPLIT_DIRECTORY_NAMES.items()
        for name in names
        if (root / name).is_dir()
    }
    # "train" is also the name of a vehicle class, which has images instead of subdirectories.
    return directories if "train" in directories and list_class_names(directories["train"]) else {}


def list_class_names(directory: Path) -> list[str]:
    """Hidden subdirectories, and those without images, are not classes."""
    return sorted(
        path.name
        for path in directory.iterdir()
        if path.is_dir() and not path.name.startswith((".", "__")) and list_image_files(path)
    )


def list_image_files(directory: Path) -> list[Path]:
    """Symbolic links are followed. Files with the extension of another kind, such as .txt, are ignored."""
    return [
        file.path
        for file in find_files(directory)
        if (not file.path.suffix or find_format(file.path.suffix))
        and not any(part.startswith(".") for part in file.relative_path.parts)
    ]


def list_labeled_files(directory: Path, class_names: Sequence[str]) -> list[LabeledFile]:
    labels = {name: label for label, name in enumerate(class_names)}
    path_labels: dict[Path, int] = {}
    for name in list_class_names(directory):
        if name not in labels:
            raise PixwardError(
                f"{directory / name} is not one of the {len(labels)} classes of the training split."
            )
        path_labels |= dict.fromkeys(list_image_files(directory / name), labels[name])
    return [LabeledFile(path, path_labels[path]) for path in sort_pseudorandomly(path_labels, directory)]


def sort_pseudorandomly(paths: Iterable[Path], directory: Path) -> list[Path]:
    """Sort by a hash of the path relative to `directory`, so that any prefix is an unbiased sample."""
    return sorted(
        paths, key=lambda path: hashlib.sha256(os.fsencode(path.relative_to(directory).as_posix())).digest()
    )


def _split_by_class(
    files: Sequence[LabeledFile], fraction: float
) -> tuple[list[LabeledFile], list[LabeledFile]]:
    """Return the first `fraction` of each class, and the rest. The rest keeps an image of every class."""
    selected: set[LabeledFile] = set()
    for _, group in groupby(sorted(files, key=lambda file: file.label), lambda file: file.label):
        class_files = list(group)
        selected.update(class_files[: min(max(1, round(fraction * len(class_files))), len(class_files) - 1)])
    return [file for file in files if file in selected], [file for file in files if file not in selected]
