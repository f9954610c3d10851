"""Encode JPEG."""

from collections.abc import Iterator

from PIL import Image

from pixward.files.encoders import EncoderSettings, save_within_target
from pixward.files.palettes import expand_palette
from pixward.files.source import Frame

_QUALITIES = (97, 94, 91, 87, 82, 77, 72, 65, 55, 45, 35, 25, 15, 8, 3)
_DEFAULT_QUALITY = _QUALITIES[0]
_MIN_QUALITY_DISTANCE = 2
_MAX_OPTIMIZED_PIXELS = 2**21  # Optimal Huffman tables need all coefficients in memory, and a second pass.


def encode_jpeg(frames: Iterator[Frame], settings: EncoderSettings) -> bytes:
    frame = next(frames)
    image = _flatten_on_white(expand_palette(frame.image))
    options = {
        "subsampling": "4:2:0" if settings.has_subsampled_chroma else "4:4:4",
        "optimize": image.width * image.height <= _MAX_OPTIMIZED_PIXELS,
        "dpi": frame.resolution or (0, 0),
    }
    qualities = _list_qualities(settings.quality, settings.source_jpeg_quality)
    return save_within_target(image, "JPEG", [options | {"quality": value} for value in qualities], settings)


def _list_qualities(requested: int | None, source: int | None) -> list[int]:
    """Return the qualities to try, without the source's: its tables could restore a payload."""
    if source is None:
        return [requested or _DEFAULT_QUALITY]
    if requested:
        if abs(requested - source) >= _MIN_QUALITY_DISTANCE:
            return [requested]
        above = source + _MIN_QUALITY_DISTANCE
        return [above if above <= 100 else source - _MIN_QUALITY_DISTANCE]
    # Quantization steps below half the source's rarely fit the target size, and each attempt costs time.
    highest = min(source + 12, 50 + source / 2)
    return [
        quality
        for quality in _QUALITIES
        if quality <= highest and abs(quality - source) >= _MIN_QUALITY_DISTANCE
    ]


def _flatten_on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    background = Image.new(image.mode.removesuffix("A"), image.size, "white")
    background.paste(image, mask=image)
    return background
