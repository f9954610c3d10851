"""Encode TIFF."""

import io
from collections.abc import Iterator
from typing import Any

from PIL import ExifTags, Image
from PIL.TiffImagePlugin import AppendingTiffWriter

from pixward.files.encoders import EncoderSettings, save_image
from pixward.files.palettes import convert_to_palette
from pixward.files.source import Frame

_DEFAULT_JPEG_QUALITY = 92
_HORIZONTAL_DIFFERENCING = 2


class _PageWriter(AppendingTiffWriter):
    """Resumes the search for the last directory. Pillow restarts it for each page, which is quadratic."""

    _last_link: int | None = None

    def skipIFDs(self) -> None:  # noqa: N802
        if self._last_link:
            self.f.seek(self._last_link)
        super().skipIFDs()
        self._last_link = self.whereToWriteNewIFDOffset


def encode_tiff(frames: Iterator[Frame], settings: EncoderSettings) -> bytes:
    file = io.BytesIO()
    with _PageWriter(file) as writer:
        for frame in frames:
            image = frame.image
            if image.mode == "P":  # A TIFF palette has no alpha.
                image = image.convert("RGBA") if image.has_transparency_data else convert_to_palette(image)
            resolution = {"dpi": frame.resolution} if frame.resolution else {}
            writer.write(save_image(image, "TIFF", **_choose_compression(image, settings), **resolution))
            writer.newFrame()
    return file.getvalue()


def _choose_compression(image: Image.Image, settings: EncoderSettings) -> dict[str, Any]:
    if image.mode == "1":
        return {"compression": "group4"}
    if image.mode == "P":
        return {"compression": "tiff_adobe_deflate"}
    if settings.source_format == "TIFF" and not settings.is_lossless and image.mode in {"L", "RGB"}:
        return {"compression": "jpeg", "quality": settings.quality or _DEFAULT_JPEG_QUALITY}
    return {
        "compression": "tiff_adobe_deflate",
        "tiffinfo": {ExifTags.Base.Predictor: _HORIZONTAL_DIFFERENCING},
    }
