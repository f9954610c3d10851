"""The metadata that affects the display (orientation, resolution), and report names for the rest."""

import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from PIL import ExifTags, Image

from pixward.files.source import Frame, Resolution

EXIF = "EXIF"
XMP = "XMP"
ICC_PROFILE = "ICC profile"
COMMENTS = "comments"
PHOTOSHOP_DATA = "IPTC or Photoshop data"
DESCRIPTIONS = "names, dates or descriptions"
THUMBNAILS = "thumbnails"
PRIVATE_CHUNKS = "private chunks"
HIDDEN_FRAMES = "frames that are never shown"
SECONDARY_IMAGES = "secondary images"
TRAILING_BYTES = "bytes after the end"
LOW_BITS = "low bits of deep samples"

INCH, CENTIMETER, METER = 1.0, 1 / 2.54, 100 / 2.54  # in inches
_MAX_RESOLUTION = 9600

_Tag = ExifTags.Base
_TAG_NAMES: dict[int, str] = {
    _Tag.GPSInfo: "GPS position",
    _Tag.ExifOffset: EXIF,
    _Tag.XMLPacket: XMP,
    _Tag.InterColorProfile: ICC_PROFILE,
    _Tag.IPTCNAA: PHOTOSHOP_DATA,
    _Tag.ImageResources: PHOTOSHOP_DATA,
    **dict.fromkeys(
        [
            _Tag.DocumentName,
            _Tag.ImageDescription,
            _Tag.Make,
            _Tag.Model,
            _Tag.Software,
            _Tag.DateTime,
            _Tag.Artist,
            _Tag.Copyright,
        ],
        DESCRIPTIONS,
    ),
}
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# What Pillow raises for a malformed tag.
TAG_ERRORS = (SyntaxError, ValueError, TypeError, ArithmeticError, OSError, struct.error)


@dataclass
class TagSummary:
    dropped: set[str]
    orientation: int = 1
    resolution: Resolution | None = None


def parse_exif(data: bytes | None) -> TagSummary:
    """Summarize an EXIF block. A corrupt one is ignored, as in browsers."""
    if not data:
        return TagSummary(set())
    tags = Image.Exif()
    with suppress(*TAG_ERRORS):
        tags.load(data)
    summary = summarize_tags(tags)
    summary.dropped.add(EXIF)
    return summary


def summarize_tags(tags: Any) -> TagSummary:
    """Summarize a Pillow mapping of EXIF or TIFF tags, whose values are parsed on access."""
    summary = TagSummary({_TAG_NAMES[tag] for tag in tags if tag in _TAG_NAMES})
    with suppress(*TAG_ERRORS):
        if (orientation := tags.get(_Tag.Orientation)) in _TRANSPOSITIONS:
            summary.orientation = int(orientation)
        unit = {2: INCH, 3: CENTIMETER}.get(tags.get(_Tag.ResolutionUnit, 2))
        summary.resolution = round_resolution(tags.get(_Tag.XResolution), tags.get(_Tag.YResolution), unit)
    return summary


def round_resolution(x: float | None, y: float | None, unit: float | None) -> Resolution | None:
    """Convert dots per `unit` to integer DPI. Return None for placeholders and implausible values."""
    if not (x and y and unit and 1 < x / unit <= _MAX_RESOLUTION and 1 < y / unit <= _MAX_RESOLUTION):
        return None
    return round(x / unit), round(y / unit)


def orient_image(image: Image.Image, orientation: int) -> Image.Image:
    """Apply an EXIF orientation."""
    return image.transpose(_TRANSPOSITIONS[orientation]) if orientation in _TRANSPOSITIONS else image


def orient_resolution(resolution: Resolution | None, orientation: int) -> Resolution | None:
    return resolution[::-1] if resolution and orientation >= 5 else resolution


def orient_frame(image: Image.Image, orientation: int, resolution: Resolution | None = None) -> Frame:
    return Frame(orient_image(image, orientation), orient_resolution(resolution, orientation))
