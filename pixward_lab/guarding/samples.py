"""A sample of a directory's images, as a model takes them. It needs no labels: the model predicts them."""

import random
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from tqdm import tqdm

from datamodules.class_directories import ClassDirectories
from pixward.classifiers.outputs import to_logits
from pixward.classifiers.preprocessing import Transform
from pixward.errors import PixwardError, Refused
from pixward.files.decode import read_first_frame
from pixward.files.discovery import InputFile, escape_unprintable, find_files
from pixward.images.tensors import from_uint8, to_uint8
from pixward.runtime.batching import get_chunk_size
from pixward.runtime.hashing import compute_image_seeds

_REFERENCE_FLOPS = 3.6e9  # of ResNet-18 on one 224 × 224 image
_MAX_BUDGET_MULTIPLIER = 6


@dataclass
class ImageSample:
    names: list[str] = field(default_factory=list)
    images: list[Tensor] = field(default_factory=list)  # uint8
    image_ids: list[int] = field(default_factory=list)  # hashes of the pixels
    refused: dict[str, str] = field(default_factory=dict)  # the reason, by name
    skipped_count: int = 0  # duplicates and excluded images

    def __len__(self) -> int:
        return len(self.names)

    def read_files(
        self,
        files: Sequence[InputFile],
        transform: Transform,
        max_count: int,
        excluded_ids: Collection[int] = (),
    ) -> None:
        """Add distinct images until the sample has `max_count`. Each refused file is reported."""
        seen_ids, total = {*excluded_ids, *self.image_ids}, min(len(files), max_count - len(self))
        for file in tqdm(files, "Reading", total, leave=False, delay=1, disable=None):
            if len(self) == max_count:
                break
            name = escape_unprintable(str(file.relative_path))
            try:
                pixels = transform(read_first_frame(file))
            except Refused as error:
                self.refused[name] = str(error)
                tqdm.write(escape_unprintable(f"{file.path}: refused. {error}"), sys.stderr)
                continue
            if (image_id := compute_image_seeds(pixels[None])[0]) in seen_ids:
                self.skipped_count += 1
                continue
            seen_ids.add(image_id)
            self.names.append(name)
            self.images.append(to_uint8(pixels))
            self.image_ids.append(image_id)


def iterate_images(files: Sequence[InputFile]) -> Iterator[Image.Image]:
    """Unreadable files are skipped."""
    for file in files:
        with suppress(Refused):
            yield read_first_frame(file)


@torch.no_grad()
def compute_logits(classifier: nn.Module, images: Tensor) -> Tensor:
    """`images` are uint8."""
    chunks = tqdm(images.split(get_chunk_size(images)), "Classifying", leave=False, delay=1, disable=None)
    logits = torch.cat([to_logits(classifier(from_uint8(chunk))) for chunk in chunks])
    if not logits.isfinite().all():
        raise PixwardError("The model returns NaN or infinite logits for these images. Check its weights.")
    return logits


@torch.no_grad()
def get_budget_multiplier(classifier: nn.Module, image_shape: tuple[int, ...], budget: str) -> int:
    """At the cpu budget, a model that is cheaper than ResNet-18 gets this many times more attacked images."""
    if budget != "cpu":
        return 1
    with FlopCounterMode(display=False) as counter:
        classifier(torch.zeros(1, *image_shape))
    flops = counter.get_total_flops() or _REFERENCE_FLOPS  # 0 if it knows none of the model's operators
    return max(1, min(_MAX_BUDGET_MULTIPLIER, int(_REFERENCE_FLOPS / flops)))


def list_files(directory: Path) -> list[InputFile]:
    """All files that are not hidden, in a fixed random order."""
    if not directory.is_dir():
        raise PixwardError(f"--data must be a directory of images, got {directory}.")
    files = [file for file in find_files(directory) if not file.path.name.startswith(".")]
    random.Random(0).shuffle(files)
    return files


def find_training_splits(directory: Path, training: Mapping[str, Any]) -> dict[str, list[InputFile]] | None:
    """The train, val and test files, if `training` records that the model was fitted on `directory`."""
    if scanned := ClassDirectories.from_record(directory, training.get("split")):
        return {
            name: [InputFile(path, path.relative_to(directory)) for path, _ in files]
            for name, files in scanned.splits.items()
        }
    return None
