"""Read and write the chunks of PNG and RIFF (WebP) containers."""

import struct
import zlib
from collections.abc import Iterator

from pixward.files.limits import limit_block_count

type BytesLike = bytes | memoryview

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def iterate_png_chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview, bool]]:
    """Yield each chunk's name and body, and whether its CRC is wrong. The last body may be truncated."""
    start = len(PNG_SIGNATURE)
    for _ in limit_block_count("chunks"):
        if len(name := bytes(data[start + 4 : start + 8])) < 4 or not name.isalpha():
            return
        end = start + 8 + int.from_bytes(data[start : start + 4])
        crc = data[end : end + 4]
        yield (
            name,
            data[start + 8 : end],
            len(crc) == 4 and zlib.crc32(data[start + 4 : end]) != int.from_bytes(crc),
        )
        start = end + 4


def build_png_chunk(name: bytes, body: BytesLike = b"") -> bytes:
    return b"".join([len(body).to_bytes(4), name, body, zlib.crc32(body, zlib.crc32(name)).to_bytes(4)])


def unpack_optional_chunk(layout: str, body: bytes | None) -> tuple[int, ...] | None:
    """Return None for an optional chunk that is missing or has the wrong length."""
    return struct.unpack(layout, body) if body and len(body) == struct.calcsize(layout) else None


def iterate_riff_chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview, bool]]:
    """Yield each chunk's name and body, and whether the body is truncated."""
    start = 0
    for _ in limit_block_count("chunks"):
        if start + 8 > len(data):
            return
        name, size = struct.unpack_from("<4sI", data, start)
        body = data[start + 8 : start + 8 + size]
        yield name, body, len(body) < size
        start += 8 + size + size % 2


def build_riff_chunk(name: bytes, *buffers: BytesLike) -> bytes:
    size = sum(map(len, buffers))
    return b"".join([name, size.to_bytes(4, "little"), *buffers, b"\0" * (size % 2)])


def pack_uint24(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)


def unpack_uint24(data: BytesLike) -> list[int]:
    return [int.from_bytes(data[start : start + 3], "little") for start in range(0, len(data), 3)]
