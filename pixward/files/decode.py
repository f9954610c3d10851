"""Decode an untrusted file to the upright sRGB frames that a browser displays."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from PIL import Image

from pixward.errors import Refused
from pixward.files import metadata
from pixward.files.color import Profile, convert_to_srgb
from pixward.files.color_spaces import SRGB, ColorSpace
from pixward.files.decoders.avif import decode_avif
from pixward.files.decoders.bmp import decode_bmp
from pixward.files.decoders.gif import decode_gif
from pixward.files.decoders.heif import decode_heif
from pixward.files.decoders.jpeg import decode_jpeg
from pixward.files.decoders.png import decode_png
from pixward.files.decoders.png_color import get_gamma_color_space
from pixward.files.decoders.tiff import decode_tiff
from pixward.files.decoders.webp import decode_webp
from pixward.files.discovery import InputFile
from pixward.files.errors import CorruptFile, LimitExceeded, refuse_on_error
from pixward.files.formats import detect_format
from pixward.files.limits import DEFAULT_LIMITS, Limits
from pixward.files.palettes import expand_palette
from pixward.files.source import Frame, Source

_DECODERS = {
    "JPEG": decode_jpeg,
    "PNG": decode_png,
    "WEBP": decode_webp,
    "GIF": decode_gif,
    "TIFF": decode_tiff,
    "BMP": decode_bmp,
    "AVIF": decode_avif,
    "HEIF": decode_heif,
}


def open_source(data: bytes, limits: Limits = DEFAULT_LIMITS) -> Source:
    """Parse the headers and check the limits. This, and iterating the frames, raise only `Refused`."""
    limits.check_file_size(len(data))
    format = detect_format(data)
    with translate_decoder_errors(format):
        source = _DECODERS[format](data, limits)

    def decode_next_frame(_: int) -> Frame:
        with translate_decoder_errors(format):
            frame = next(source.frames)
        frame.image.info = {}
        return frame

    return replace(source, frames=map(decode_next_frame, range(source.frame_count)))


def decode_first_frame(data: bytes, limits: Limits = DEFAULT_LIMITS) -> Image.Image:
    """Return the first displayed frame, in mode L, LA, RGB or RGBA."""
    return expand_palette(next(open_source(data, limits).frames).image)


def read_first_frame(file: InputFile) -> Image.Image:
    """Like `decode_first_frame`, for a file that `find_files` yielded."""
    if file.error:
        raise Refused(file.error)
    return decode_first_frame(read_file(file.path, DEFAULT_LIMITS))


def read_file(path: Path, limits: Limits) -> bytes:
    """Raise `Refused` unless `path` is a readable regular file within the size limit."""
    if not path.is_file():
        raise Refused("Path is not a regular file." if path.exists() else "File does not exist.")
    limits.check_file_size(path.stat().st_size)
    try:
        return path.read_bytes()
    except OSError as error:
        raise Refused(f"File cannot be read ({error.strerror}).") from error


def normalize_orientation_and_color(image: Image.Image) -> Image.Image:
    """Return an upright sRGB copy, in mode L, LA, RGB or RGBA, of an image that Pillow opened."""
    image.load()
    orientation = metadata.parse_exif(image.info.get("exif")).orientation
    # The deep modes are converted out of place, and need the TIFF tags that a copy lacks.
    copy = image if image.mode.startswith(("I", "F")) else image.copy()
    converted = expand_palette(convert_to_srgb(copy, _get_pillow_profile(image)))
    converted.info = {}
    return metadata.orient_image(converted, orientation)


def _get_pillow_profile(image: Image.Image) -> Profile:
    info = image.info
    if isinstance(profile := info.get("icc_profile"), bytes) and profile:
        return profile
    if codes := info.get("nclx_profile"):
        return ColorSpace.from_code_points(codes["color_primaries"], codes["transfer_characteristics"])
    return SRGB if "srgb" in info else get_gamma_color_space(info.get("gamma", 0), info.get("chromaticity"))


@contextmanager
def translate_decoder_errors(format: str) -> Iterator[None]:
    with refuse_on_error(f"{format} file is truncated or corrupt ({{}}).", CorruptFile):
        try:
            yield
        except Image.DecompressionBombError as error:
            limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            raise LimitExceeded(f"Frame exceeds Pillow's process-wide limit of {limit:,} pixels.") from error
