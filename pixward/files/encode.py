"""Encode sanitized frames as a new file."""

from collections.abc import Iterator

from pixward.errors import Refused
from pixward.files.encoders import EncoderSettings
from pixward.files.encoders.avif import encode_avif
from pixward.files.encoders.bmp import encode_bmp
from pixward.files.encoders.gif import encode_gif
from pixward.files.encoders.heif import encode_heif
from pixward.files.encoders.jpeg import encode_jpeg
from pixward.files.encoders.png import encode_png
from pixward.files.encoders.tiff import encode_tiff
from pixward.files.encoders.webp import encode_webp
from pixward.files.errors import refuse_on_error
from pixward.files.formats import FORMATS
from pixward.files.source import Frame, Source

_ENCODERS = {
    "JPEG": encode_jpeg,
    "PNG": encode_png,
    "WEBP": encode_webp,
    "GIF": encode_gif,
    "TIFF": encode_tiff,
    "BMP": encode_bmp,
    "AVIF": encode_avif,
    "HEIF": encode_heif,
}


def check_frame_count(source: Source, format: str) -> None:
    candidates = [
        name
        for name, candidate in FORMATS.items()
        if (candidate.supports_animation if source.is_animated else candidate.supports_pages)
    ]
    if source.frame_count > 1 and format not in candidates:
        raise Refused(
            f"{format} cannot hold the file's {source.frame_count} frames. "
            f"Use format {' or '.join(candidates)}."
        )


def check_frame_size(size: tuple[int, int], format: str) -> None:
    if max(size) > (max_side := FORMATS[format].max_side):
        raise Refused(
            f"Frame is {size[0]:,} × {size[1]:,} pixels, and {format} holds at most {max_side:,} per side. "
            "Use another format, or set a maximum size."
        )


def encode_frames(frames: Iterator[Frame], format: str, settings: EncoderSettings) -> bytes:
    """Consume `frames` one at a time, and raise only `Refused`."""
    with refuse_on_error(f"Image cannot be encoded as {format} ({{}}). Use another format."):
        return _ENCODERS[format](frames, settings)
