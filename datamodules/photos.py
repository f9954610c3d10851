"""Crops of a directory of photos, mixed with generated graphics."""

import random
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision.transforms.v2.functional import pil_to_tensor

from datamodules.base import LabeledImages, TensorImages
from datamodules.download import get_data_root
from datamodules.graphics import generate_graphic
from pixward.errors import PixwardError
from pixward.files.decode import normalize_orientation_and_color


class Photos(TensorImages):
    """Photos have the label 0 and graphics 1. Every tenth photo is held out for `test`.

    Args:
        folder: A directory of photos, preferably lossless. A relative path is tried from the working
            directory, then from the data root.
        crop_size: In pixels.
        crops_per_photo: The number of random crops.
        graphics_fraction: The number of graphics, as a fraction of the number of crops.
    """

    def __init__(
        self,
        folder: str = "photos",
        crop_size: int = 96,
        crops_per_photo: int = 32,
        graphics_fraction: float = 0.15,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.directory = Path(folder).absolute() if Path(folder).is_dir() else get_data_root() / folder
        self.crop_size, self.crops_per_photo = crop_size, crops_per_photo
        self.graphics_fraction = graphics_fraction

    def read(self, train: bool) -> LabeledImages:
        paths = sorted(
            path for path in self.directory.glob("*") if path.suffix.lower() in Image.registered_extensions()
        )
        if len(paths) < 2:
            raise PixwardError(f"folder must hold at least 2 photos, got {len(paths)} in {self.directory}.")
        generator, images, size = random.Random(train), [], self.crop_size
        for path in (path for index, path in enumerate(paths) if bool(index % 10) == train):
            photo = normalize_orientation_and_color(Image.open(path)).convert("RGB")
            for _ in range(self.crops_per_photo):
                left, top = (generator.randint(0, max(0, length - size)) for length in photo.size)
                images.append(photo.crop((left, top, left + size, top + size)))
        crop_count = len(images)
        images += [
            generate_graphic(size, generator) for _ in range(round(self.graphics_fraction * crop_count))
        ]
        labels = torch.arange(len(images)) >= crop_count
        return torch.stack([pil_to_tensor(image) for image in images]), labels
