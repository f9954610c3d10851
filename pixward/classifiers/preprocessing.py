"""From a PIL image to the tensor that a classifier takes."""

__lazy_modules__ = ["pixward.files.decode"]

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pixward.classifiers.huggingface import ImageProcessor
from pixward.errors import PixwardError, Refused
from pixward.files.decode import normalize_orientation_and_color
from pixward.images.tensors import from_uint8

type Transform = Callable[[Image.Image], Tensor]

MODES = {1: "L", 3: "RGB"}


@dataclass(frozen=True)
class ResizeAndCrop:
    """Resize and center-crop. An image that already has the size is not resampled.

    Args:
        shape: Channels, height and width of the result.
        scaled: The height and width that an image is scaled to cover before the center crop, which pads with
            black where needed. With None, an image of another size is refused.
        interpolation: The name of a Pillow resampling filter.
        squash: Scale to exactly `scaled`, whatever the aspect ratio.
        border: Scale to fit inside `scaled`, and pad with this color.
    """

    shape: Sequence[int]
    scaled: Sequence[int] | None = None
    interpolation: str = "bilinear"
    squash: bool = False
    border: Sequence[int] | None = None

    def __call__(self, image: Image.Image) -> Tensor:
        channels, height, width = self.shape
        image = image.convert(MODES[channels])
        if image.size != (width, height):
            image = self._resize_and_crop(image, np.array([width, height]))
        return from_uint8(torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1))

    def _resize_and_crop(self, image: Image.Image, size: np.ndarray) -> Image.Image:
        """Only the cropped region is resampled, so the cost does not depend on the aspect ratio."""
        scaled_size = np.array(self._compute_scaled_size(*image.size))
        crop_size = np.minimum(size, scaled_size)
        offset = np.round((scaled_size - crop_size) / 2)
        box = np.stack([offset, offset + crop_size]) * image.size / scaled_size
        crop = image.resize(tuple(crop_size), Image.Resampling[self.interpolation.upper()], tuple(box.flat))
        result = Image.new(image.mode, tuple(size), tuple(self.border) if self.border else 0)
        result.paste(crop, tuple((size - crop_size) // 2))
        return result

    def _compute_scaled_size(self, width: int, height: int) -> tuple[int, int]:
        if self.scaled is None:
            raise _create_size_error(width, height, self.shape)
        scaled_height, scaled_width = self.scaled
        if self.squash:
            return scaled_width, scaled_height
        if self.border:
            ratio = max(width / scaled_width, height / scaled_height)
            return max(1, round(width / ratio)), max(1, round(height / ratio))
        return (
            max(scaled_width, scaled_height * width // height),
            max(scaled_height, scaled_width * height // width),
        )


@dataclass(frozen=True)
class DenormalizedTransform:
    """A model's own transform with its normalization undone, since `Normalized` applies that."""

    transform: Transform
    mode: str
    mean: list[float]
    std: list[float]

    @classmethod
    def from_transform(cls, transform: Transform, mode: str, size: tuple[int, int]) -> Self:
        """Infer the normalization from the outputs for a black and a white image."""
        black, white = (
            torch.as_tensor(transform(Image.new("L", size, level).convert(mode))).double()
            for level in (0, 255)
        )
        low, high = (output.flatten(1).median(1).values for output in (black, white))  # ignores any padding
        if black.ndim != 3 or not (high > low).all():
            raise PixwardError(
                "The model's preprocessing must turn a PIL image into a C × H × W tensor, with a fixed mean "
                "and standard deviation. Move anything else into the model."
            )
        return cls(transform, mode, (-low / (high - low)).tolist(), (1 / (high - low)).tolist())

    def __call__(self, image: Image.Image) -> Tensor:
        mean, std = (torch.tensor(values)[:, None, None] for values in (self.mean, self.std))
        try:
            pixels = torch.as_tensor(self.transform(image.convert(self.mode))).float() * std + mean
        except PixwardError:
            raise
        except (RuntimeError, ValueError) as error:
            raise Refused(f"The model's preprocessing fails on this image ({error}).") from error
        if not -0.5 < pixels.min() <= pixels.max() < 1.5:  # sharp resampling filters overshoot slightly
            raise Refused(
                f"The model's preprocessing gives values in [{pixels.min():g}, {pixels.max():g}] after "
                "denormalization, expected [0, 1]."
            )
        return pixels.clamp(0, 1)


@dataclass(frozen=True)
class Preprocessor:
    """A transform and the C × H × W shape that it must produce. It holds no model."""

    transform: Transform
    image_shape: tuple[int, ...]

    @classmethod
    def from_settings(
        cls, settings: dict[str, Any] | None, image_shape: Sequence[int], transform: Transform | None = None
    ) -> Self:
        """Rebuild a stored network's `preprocessing`. `transform` is the user's own, which is not stored."""
        settings = dict(settings or {"shape": image_shape})
        if "own" in settings:
            transform = DenormalizedTransform(transform or _raise_missing_transform, **settings["own"])
        elif transform:
            raise PixwardError("This guard was calibrated without your own preprocessing. Leave it out.")
        elif processor_settings := settings.pop("image_processor", None):
            processor = ImageProcessor(processor_settings, (image_shape[2], image_shape[1]))
            transform = DenormalizedTransform(processor, **settings)
        else:
            transform = ResizeAndCrop(**settings)
        return cls(transform, tuple(image_shape))

    def __call__(self, image: Image.Image) -> Tensor:
        """Apply an opened image's orientation and color profile, then the transform."""
        return self.apply_transform(normalize_orientation_and_color(image))

    def apply_transform(self, image: Image.Image) -> Tensor:
        pixels = self.transform(image)
        if pixels.shape != self.image_shape:
            raise _create_size_error(pixels.shape[-1], pixels.shape[-2], self.image_shape)
        return pixels


def _raise_missing_transform(_: Image.Image) -> Tensor:
    raise PixwardError(
        "This guard was calibrated with your model's own preprocessing. Have the model's function return it "
        "again or, in Python, call Guard.load(directory, classifier=model, preprocess=transform)."
    )


def _create_size_error(width: int, height: int, shape: Sequence[int]) -> Refused:
    return Refused(f"Image is {width} × {height}, but the model takes {shape[2]} × {shape[1]}. Resize it.")
