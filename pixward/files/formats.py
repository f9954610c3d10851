"""The supported file formats, and how to recognize them."""

import re
from dataclasses import dataclass

from pixward.files.errors import UnsupportedFormat
from pixward.files.limits import MAX_SIDE


@dataclass(frozen=True)
class Format:
    media_type: str
    extensions: tuple[str, ...]  # the first is the default
    signature: bytes  # a regular expression for the start of the file
    max_side: int = MAX_SIDE
    supports_animation: bool = False
    supports_pages: bool = False
    supports_resolution: bool = False


FORMATS = {
    "JPEG": Format("image/jpeg", ("jpg", "jpeg"), rb"\xff\xd8\xff", 65_500, supports_resolution=True),
    "PNG": Format(
        "image/png", ("png",), rb"\x89PNG\r\n\x1a\n", supports_animation=True, supports_resolution=True
    ),
    "WEBP": Format("image/webp", ("webp",), rb"RIFF....WEBP", 16_383, supports_animation=True),
    "GIF": Format("image/gif", ("gif",), rb"GIF8[79]a", 65_535, supports_animation=True),
    "TIFF": Format(
        "image/tiff", ("tif", "tiff"), rb"II[*+]\0|MM\0[*+]", supports_pages=True, supports_resolution=True
    ),
    "BMP": Format("image/bmp", ("bmp",), rb"BM.{12}.\0\0\0", supports_resolution=True),
    # AVIF precedes HEIF, because both use the generic brands mif1 and msf1.
    "AVIF": Format("image/avif", ("avif",), rb"....ftyp(....){,8}avi[fs]", 32_768, supports_animation=True),
    "HEIF": Format("image/heic", ("heic", "heif"), rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)", 16_384),
}


def detect_format(data: bytes) -> str:
    """Return the key in `FORMATS` that the content of a file matches."""
    if not data:
        raise UnsupportedFormat("File is empty.")
    for name, format in FORMATS.items():
        if re.match(format.signature, data, re.DOTALL):
            return name
    raise UnsupportedFormat("File is not a JPEG, PNG, WebP, GIF, TIFF, BMP, AVIF or HEIC image.")


def find_format(extension: str) -> str | None:
    """Return the key in `FORMATS` for a format name or extension such as "JPEG", "jpg" or ".jpg"."""
    extension = extension.removeprefix(".").lower()
    return next((name for name, format in FORMATS.items() if extension in format.extensions), None)
