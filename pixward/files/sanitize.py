"""Sanitize a file: decode each frame, sanitize its pixels, and encode a new file."""

__lazy_modules__ = ["pixward.files.frames"]

import itertools
import math
import os
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from pixward.errors import PixwardError, Refused, validate_range
from pixward.files import metadata, timing
from pixward.files.decode import open_source, read_file
from pixward.files.encode import check_frame_count, check_frame_size, encode_frames
from pixward.files.encoders import EncoderSettings
from pixward.files.errors import refuse_on_error
from pixward.files.formats import FORMATS, find_format
from pixward.files.frames import FrameSanitizer
from pixward.files.limits import DEFAULT_LIMITS, Limits
from pixward.files.palettes import expand_palette
from pixward.files.source import Frame, Source
from pixward.sanitization.settings import Strength, get_settings
from pixward.serialization.atomic import write_atomically

_MAX_FILE_SIZE_RATIO = 1.5
_MAX_PLAY_COUNT = 65_535  # the most that GIF and WebP store


@dataclass(frozen=True)
class Report:
    format: str  # of the output
    size: tuple[int, int]  # width and height of its first frame
    frames: int
    psnr: float  # in dB, of the first frame before and after sanitizing
    removed: list[str]  # what the input held besides its displayed pixels


@dataclass(frozen=True)
class Sanitized:
    data: bytes
    media_type: str
    report: Report


def sanitize_bytes(
    data: bytes,
    *,
    strength: Strength = "standard",
    format: str | None = None,
    quality: int | None = None,
    max_size: int | None = None,
    keep_geometry: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> Sanitized:
    """Return the same image in a new file. It is thread-safe and fork-safe, and writes nothing to disk.

    Args:
        data: The content of an image file.
        strength: "light", "standard" or "strong".
        format: The output format, such as "png" or "jpeg". The default is the input's.
        quality: From 1 to 100, for JPEG, WebP, AVIF and HEIC output. It makes WebP output lossy.
        max_size: A frame with a longer side than this many pixels is scaled down to it.
        keep_geometry: Move no pixel, for images that have boxes or masks.
        limits: Larger input is refused before it is decoded.

    Raises:
        Refused: For any problem with `data`. Its subclasses are `UnsupportedFormat`, `LimitExceeded` and
            `CorruptFile`.
        PixwardError: For an invalid argument.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise PixwardError(f"data must be bytes, got a {type(data).__name__}. For a path, use sanitize_file.")
    validate_options(format, quality, max_size)
    get_settings(strength)  # raises before the file is parsed
    source = open_source(bytes(data), limits)
    sanitizer = FrameSanitizer(strength, keep_geometry, is_animated=source.is_animated)
    output_format = find_format(format or "") or source.format
    check_frame_count(source, output_format)
    durations = _choose_durations(source, output_format)
    removed, sizes = set() if all(durations) else {"frames shorter than 20 ms"}, []

    def sanitize_frame(frame: Frame) -> Frame:
        removed.update(_list_discarded_data(frame, output_format))
        if max_size and max(frame.image.size) > max_size:
            _downscale_frame(frame, max_size)
        check_frame_size(frame.image.size, output_format)
        sizes.append(frame.image.size)
        with refuse_on_error("Frame cannot be sanitized ({})."):
            return Frame(sanitizer(frame.image), frame.resolution)

    settings = EncoderSettings(
        durations=[duration for duration in durations if duration],
        play_count=min(source.play_count, _MAX_PLAY_COUNT),
        quality=quality,
        is_lossless=source.is_lossless,
        is_opaque=source.is_opaque,
        has_subsampled_chroma=source.has_subsampled_chroma,
        source_format=source.format,
        source_jpeg_quality=source.jpeg_quality,
        target_bytes=_MAX_FILE_SIZE_RATIO * len(data) if output_format == source.format else math.inf,
    )
    frames = itertools.compress(source.frames, durations) if durations else source.frames
    output = encode_frames(map(sanitize_frame, frames), output_format, settings)
    report = Report(output_format, sizes[0], len(sizes), sanitizer.psnr, sorted(removed | source.dropped))
    return Sanitized(output, FORMATS[output_format].media_type, report)


def sanitize_file(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    strength: Strength = "standard",
    format: str | None = None,
    quality: int | None = None,
    max_size: int | None = None,
    keep_geometry: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> Report:
    """Like `sanitize_bytes`, from one path to another. The write is atomic.

    Without `format`, it converts if the two extensions name different formats.
    """
    source, destination = Path(source), Path(destination)
    data = read_file(source, limits)
    if destination.exists() and destination.samefile(source):
        raise Refused(
            f"Input would be overwritten: destination={str(destination)!r} is the same file as source."
        )
    if format is None and find_format(destination.suffix) != find_format(source.suffix):
        format = find_format(destination.suffix)
    result = sanitize_bytes(
        data,
        strength=strength,
        format=format,
        quality=quality,
        max_size=max_size,
        keep_geometry=keep_geometry,
        limits=limits,
    )
    with write_atomically(destination) as temporary_path:
        temporary_path.write_bytes(result.data)
    return result.report


def validate_options(format: str | None, quality: int | None, max_size: int | None) -> None:
    if format is not None and not (isinstance(format, str) and find_format(format)):
        raise PixwardError(f"format must be one of {', '.join(FORMATS).lower()}, got {format!r}.")
    for name, value, maximum in [("quality", quality, 100), ("max_size", max_size, math.inf)]:
        if not isinstance(value, int | None):
            raise PixwardError(f"{name} must be an integer, got {value!r}.")
        validate_range(name, value, 1, maximum)


def _choose_durations(source: Source, format: str) -> list[int]:
    """Return each frame's duration in the output, where 0 drops the frame. Empty unless it is animated."""
    if not source.is_animated:
        return []
    durations = timing.quantize_durations(source.durations)
    return timing.round_gif_durations(durations) if format == "GIF" else durations


def _list_discarded_data(frame: Frame, format: str) -> list[str]:
    """Name what a frame holds that sanitizing or the output format discards."""
    has_alpha = frame.image.has_transparency_data
    is_discarded_by_name = {
        "palette order": frame.image.mode == "P",
        "color under transparency": has_alpha,
        "transparency": has_alpha and format == "JPEG",
        "resolution": frame.resolution and not FORMATS[format].supports_resolution,
    }
    return [name for name, is_discarded in is_discarded_by_name.items() if is_discarded]


def _downscale_frame(frame: Frame, max_size: int) -> None:
    """Keep the aspect ratio and the printed size."""
    scale = max_size / max(frame.image.size)
    width, height = (max(1, round(scale * side)) for side in frame.image.size)
    frame.image = expand_palette(frame.image).resize(
        (width, height), Image.Resampling.LANCZOS, reducing_gap=2
    )
    if frame.resolution:
        x, y = (scale * dpi for dpi in frame.resolution)
        frame.resolution = metadata.round_resolution(x, y, metadata.INCH)
