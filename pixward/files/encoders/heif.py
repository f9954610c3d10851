"""Encode HEIC."""

__lazy_modules__ = ["pillow_heif"]

import io
from collections.abc import Iterator

import pillow_heif

from pixward.files.encoders import EncoderSettings
from pixward.files.palettes import expand_palette
from pixward.files.source import Frame

_DEFAULT_QUALITY = 70
_TILE_SIZE = 1024  # The memory of x265 follows one tile.


def encode_heif(frames: Iterator[Frame], settings: EncoderSettings) -> bytes:
    image, file = expand_palette(next(frames).image), io.BytesIO()
    is_tiled = min(image.size) > _TILE_SIZE and not image.has_transparency_data
    pillow_heif.encode(
        image.mode,
        image.size,
        image.tobytes(),
        file,
        quality=settings.quality or _DEFAULT_QUALITY,
        tile_size=_TILE_SIZE if is_tiled else 0,
        enc_params={"preset": "ultrafast"},
    )
    return file.getvalue()
