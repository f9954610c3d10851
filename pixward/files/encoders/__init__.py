"""One encoder for each format: a function from frames and an `EncoderSettings` to a file's content."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from PIL import Image


@dataclass(frozen=True)
class EncoderSettings:
    """All that an encoder learns about the input file, apart from each frame's pixels and resolution."""

    durations: list[int]  # in milliseconds; empty unless the file is animated
    play_count: int  # 0 is infinite
    quality: int | None  # as requested by the caller
    is_lossless: bool
    is_opaque: bool
    has_subsampled_chroma: bool
    source_format: str
    source_jpeg_quality: int | None
    target_bytes: float  # A larger file is encoded again, with more effort or a lower quality.


def save_image(image: Image.Image, format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def save_within_target(
    image: Image.Image, format: str, attempts: Iterable[dict[str, Any]], settings: EncoderSettings
) -> bytes:
    """Return the file from the first set of options that meets `target_bytes`, or else the smallest."""
    smallest = b""
    for options in attempts:
        data = save_image(image, format, **options)
        smallest = min(smallest or data, data, key=len)
        if len(smallest) <= settings.target_bytes:
            break
    return smallest
