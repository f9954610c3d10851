"""Encode BMP."""

import struct
from collections.abc import Iterator

import numpy as np
from PIL import Image

from pixward.files.encoders import EncoderSettings, save_image
from pixward.files.metadata import METER
from pixward.files.palettes import PaletteIndices, convert_to_palette
from pixward.files.source import Frame, Resolution

_UNCOMPRESSED, _RLE8 = 0, 1
_FILE_HEADER_SIZE, _INFO_HEADER_SIZE = 14, 40
_MAX_RUN_LENGTH = 255


def encode_bmp(frames: Iterator[Frame], settings: EncoderSettings) -> bytes:
    frame = next(frames)
    image, resolution = frame.image, frame.resolution or (0, 0)
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode == "P":
        image = convert_to_palette(image)
    data = save_image(image, "BMP", dpi=resolution)
    if len(data) > settings.target_bytes and image.mode in {"P", "L"}:
        return _encode_compactly(convert_to_palette(image), resolution)
    return data


def _encode_compactly(image: Image.Image, resolution: Resolution) -> bytes:
    """Use run lengths or fewer bits per pixel, whichever is smaller. Pillow writes neither."""
    rows, colors = np.asarray(image)[::-1], np.array(image.getpalette(), np.uint8).reshape(-1, 3)
    palette, color_count = np.pad(colors[:, ::-1], ((0, 0), (0, 1))).tobytes(), len(colors)  # BGR0
    packed_bit_count = 1 if color_count <= 2 else 4 if color_count <= 16 else 8
    pixels, compression, bit_count = min(
        (_pack_rows(rows, packed_bit_count), _UNCOMPRESSED, packed_bit_count),
        (_encode_runs(rows), _RLE8, 8),
        key=lambda candidate: len(candidate[0]),
    )
    offset = _FILE_HEADER_SIZE + _INFO_HEADER_SIZE + len(palette)
    layout = _INFO_HEADER_SIZE, *image.size, 1, bit_count, compression, len(pixels)
    info_header = struct.pack("<3I2H6I", *layout, *(round(dpi * METER) for dpi in resolution), color_count, 0)
    return b"".join(
        [b"BM", struct.pack("<3I", offset + len(pixels), 0, offset), info_header, palette, pixels]
    )


def _pack_rows(rows: PaletteIndices, bit_count: int) -> bytes:
    """Each row is padded to a multiple of 32 bits."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % (32 // bit_count))))
    if bit_count == 1:
        return np.packbits(padded).tobytes()
    return (padded[:, ::2] << 4 | padded[:, 1::2] if bit_count == 4 else padded).tobytes()


def _encode_runs(rows: PaletteIndices) -> bytes:
    width = rows.shape[1]
    is_start = np.diff(rows, prepend=np.uint8(0)) != 0
    is_start[:, ::_MAX_RUN_LENGTH] = True
    starts = np.flatnonzero(is_start)
    runs = np.stack([np.diff(starts, append=rows.size).astype(np.uint8), rows[is_start]], axis=1)
    # (0, 0) ends a row, and (0, 1) the image.
    return np.insert(runs, np.flatnonzero(starts % width == 0)[1:], 0, axis=0).tobytes() + b"\0\0\0\1"
