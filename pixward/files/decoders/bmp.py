"""Decode BMP with Pillow."""

import io
import struct
from collections.abc import Iterator

from PIL.BmpImagePlugin import BmpImageFile

from pixward.files import metadata
from pixward.files.color import convert_to_srgb
from pixward.files.color_spaces import SRGB
from pixward.files.limits import FrameCounter, Limits
from pixward.files.palettes import convert_to_palette
from pixward.files.source import Frame, Source

_FILE_HEADER_SIZE, _V5_HEADER_SIZE = 14, 124
_EMBEDDED_PROFILE = b"DEBM"


def decode_bmp(data: bytes, limits: Limits) -> Source:
    file = BmpImageFile(io.BytesIO(data))
    FrameCounter(limits).add_frame(file.size)
    dropped = {metadata.TRAILING_BYTES} if 0 < int.from_bytes(data[2:6], "little") < len(data) else set()
    if profile := _read_profile(memoryview(data)[_FILE_HEADER_SIZE:]):
        dropped.add(metadata.ICC_PROFILE)

    def iterate_frames() -> Iterator[Frame]:
        file.load()
        image = convert_to_srgb(file, profile or SRGB)
        x, y = file.info.get("dpi", (0, 0))
        resolution = metadata.round_resolution(x, y, metadata.INCH)
        yield Frame(convert_to_palette(image) if image.mode == "P" else image, resolution)

    return Source("BMP", iterate_frames(), dropped)


def _read_profile(header: memoryview) -> bytes:
    if header[0] != _V5_HEADER_SIZE or header[56:60] != _EMBEDDED_PROFILE:
        return b""
    offset, size = struct.unpack_from("<2I", header, 112)
    return bytes(header[offset : offset + size])
