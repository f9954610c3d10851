"""Encode PNG and APNG."""

__lazy_modules__ = ["imagecodecs"]

import itertools
import struct
from collections.abc import Iterator
from fractions import Fraction

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from pixward.files.chunks import PNG_SIGNATURE, build_png_chunk, iterate_png_chunks
from pixward.files.encoders import EncoderSettings, save_within_target
from pixward.files.encoders.patches import iterate_patches
from pixward.files.metadata import METER
from pixward.files.palettes import PackedPixels, SharedPalette, convert_to_palette, unpack_pixels
from pixward.files.source import Frame, Resolution

_FAST_LEVEL, _HIGH_LEVEL = 4, 7
_PALETTE, _RGBA = 3, 6  # color types


def encode_png(frames: Iterator[Frame], settings: EncoderSettings) -> bytes:
    if settings.durations:
        return _encode_animation(frames, settings)
    frame = next(frames)
    image = convert_to_palette(frame.image) if frame.image.mode == "P" else frame.image
    attempts = [{"dpi": frame.resolution, "compress_level": level} for level in (_FAST_LEVEL, _HIGH_LEVEL)]
    return save_within_target(image, "PNG", attempts, settings)


def _encode_animation(frames: Iterator[Frame], settings: EncoderSettings) -> bytes:
    """Store palette indices as long as all frames fit one palette, and RGBA otherwise."""
    first = next(frames)
    size, resolution = first.image.size, first.resolution
    palette: SharedPalette | None = SharedPalette()
    controls: list[bytes] = []
    files: list[bytes] = []
    for patch, duration in zip(
        iterate_patches(itertools.chain([first], frames)), settings.durations, strict=True
    ):
        pixels, is_blended = patch.choose_pixels()
        delay = Fraction(duration, 1000).as_integer_ratio()
        controls.append(struct.pack(">4I2H2B", *patch.size, *patch.offset, *delay, 0, is_blended))
        indices = palette.index_pixels(pixels) if palette else None
        if palette and indices is None:
            colors, palette = palette.colors, None
            files = [_compress_samples(unpack_pixels(colors[imagecodecs.png_decode(file)])) for file in files]
        files.append(_compress_samples(unpack_pixels(pixels) if indices is None else indices))

    chunks = [(b"IHDR", struct.pack(">2I5B", *size, 8, _PALETTE if palette else _RGBA, 0, 0, 0))]
    chunks += _list_header_chunks(palette.colors if palette else None, resolution)
    chunks.append((b"acTL", struct.pack(">2I", len(files), settings.play_count)))
    sequence_numbers = (number.to_bytes(4) for number in itertools.count())
    for index, (control, file) in enumerate(zip(controls, files, strict=True)):
        chunks.append((b"fcTL", next(sequence_numbers) + control))
        data = b"".join(body for name, body, _ in iterate_png_chunks(memoryview(file)) if name == b"IDAT")
        chunks.append((b"fdAT", next(sequence_numbers) + data) if index else (b"IDAT", data))
    return b"".join([PNG_SIGNATURE, *itertools.starmap(build_png_chunk, chunks), build_png_chunk(b"IEND")])


def _compress_samples(samples: NDArray[np.uint8]) -> bytes:
    """Return a PNG file. Indices are stored as gray, unfiltered, because their differences are noise."""
    row_filter = imagecodecs.PNG.FILTER.NONE if samples.ndim == 2 else None
    return bytes(imagecodecs.png_encode(samples, _FAST_LEVEL, filter=row_filter))


def _list_header_chunks(
    colors: PackedPixels | None, resolution: Resolution | None
) -> list[tuple[bytes, bytes]]:
    chunks = []
    if colors is not None:
        channels = unpack_pixels(colors)
        chunks += [(b"PLTE", channels[:, :3].tobytes()), (b"tRNS", channels[:, 3].tobytes().rstrip(b"\xff"))]
    if resolution:
        chunks.append((b"pHYs", struct.pack(">2IB", *(round(dpi * METER) for dpi in resolution), 1)))
    return chunks
