"""Read the boxes of an ISO base media file (ISO/IEC 14496-12), the container of AVIF and HEIF."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from pixward.files.errors import CorruptFile
from pixward.files.limits import limit_block_count

# The bytes in a container box before its first child.
_HEADER_SIZES = {b"meta": 4, b"stsd": 8, b"av01": 78}
EMPTY_BOX = memoryview(b"")


def iterate_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and body of each box. The last body may be truncated."""
    start = 0
    for _ in limit_block_count("boxes"):
        if start + 8 > len(data):
            return
        size, name = struct.unpack_from(">I4s", data, start)
        header_size = 16 if size == 1 else 8
        size = int.from_bytes(data[start + 8 : start + 16]) if size == 1 else size or len(data) - start
        if size < header_size:
            return
        yield name, data[start + header_size + _HEADER_SIZES.get(name, 0) : start + size]
        start += size


def find_boxes(data: memoryview, path: str) -> Iterator[memoryview]:
    """Yield the body of each box at a path such as "meta/iprp/ipco"."""
    first, _, rest = path.partition("/")
    for name, body in iterate_boxes(data):
        if name == first.encode():
            yield from find_boxes(body, rest) if rest else [body]


def find_box(data: memoryview, path: str) -> memoryview:
    """Return the body of the first box at `path`, which is empty if there is none."""
    return next(find_boxes(data, path), EMPTY_BOX)


@dataclass
class FieldReader:
    """Reads consecutive big-endian integers from the body of a box."""

    body: memoryview
    position: int = 0

    def read_integer(self, byte_count: int) -> int:
        self.position += byte_count
        if self.position > len(self.body):
            raise CorruptFile(f"A header box of {len(self.body)} bytes is missing or truncated.")
        return int.from_bytes(self.body[self.position - byte_count : self.position])

    def read_version_and_flags(self) -> tuple[int, int]:
        return self.read_integer(1), self.read_integer(3)


def get_duration_field(header: memoryview, name: str) -> memoryview:
    """Return the duration field in the body of an mvhd, tkhd or mdhd box, or the first one in an elst box."""
    size = 8 if header[0] else 4
    start = {"mvhd": 8 + 2 * size, "mdhd": 8 + 2 * size, "tkhd": 12 + 2 * size, "elst": 8}[name]
    return header[start : start + size]
