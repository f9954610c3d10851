"""Decode JPEG with Pillow's libjpeg-turbo."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from PIL import Image, ImageChops
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from pixward.files import metadata
from pixward.files.chunks import BytesLike
from pixward.files.color import convert_to_srgb
from pixward.files.color_spaces import SRGB
from pixward.files.errors import CorruptFile, LimitExceeded, UnsupportedFormat
from pixward.files.limits import FrameCounter, Limits, limit_block_count
from pixward.files.source import Frame, Resolution, Source

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # any but stuffing, fill and restart markers
_SOI, _EOI = b"\xff\xd8", b"\xff\xd9"
_SOS, _COM, _APP0, _APP14 = 0xDA, 0xFE, 0xE0, 0xEE
_FRAME_MARKERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_HUFFMAN_MARKERS = {0xC0, 0xC1}
_TABLE_MARKERS = {0xC4, 0xCC, 0xDB, 0xDD}
_EXIF, _ICC, _JFIF, _ADOBE = b"Exif\0", b"ICC_PROFILE\0", b"JFIF\0", b"Adobe"
_SEGMENT_NAMES = {
    _EXIF: metadata.EXIF,
    _ICC: metadata.ICC_PROFILE,
    b"http://ns.adobe.com/": metadata.XMP,
    b"Photoshop": metadata.PHOTOSHOP_DATA,
    b"JFXX": metadata.THUMBNAILS,
    b"MPF\0": metadata.SECONDARY_IMAGES,
}
_MAX_SCANS = 50  # Each scan is a pass over the image. Encoders write about 10.
# libjpeg reads up to 8 bytes past the last code that it needs.
_ONE_BITS, _ZERO_BITS = b"\xff\0" * 8, b"\0" * 8
_STANDARD_LUMA_TABLE_SUM, _STANDARD_LUMA_TABLE_MIN = 3688, 10  # at quality 50


@dataclass
class _Segments:
    buffers: list[BytesLike] = field(default_factory=lambda: [_SOI])  # the file without metadata and EOI
    profile_chunks: list[bytes] = field(default_factory=list)
    exif: bytes | None = None
    resolution: Resolution | None = None
    dropped: set[str] = field(default_factory=set)
    is_single_pass: bool = False  # one Huffman-coded scan, which libjpeg decodes row by row
    has_end_marker: bool = False

    def open_image(self, ending: bytes) -> JpegImageFile:
        return JpegImageFile(io.BytesIO(b"".join([*self.buffers, ending])))


def decode_jpeg(data: bytes, limits: Limits) -> Source:
    segments = _parse_segments(data, limits)
    exif, header = metadata.parse_exif(segments.exif), segments.open_image(_EOI)
    profile = b"".join(chunk[2:] for chunk in sorted(segments.profile_chunks)) or SRGB

    def iterate_frames() -> Iterator[Frame]:
        resolution = segments.resolution or exif.resolution
        yield metadata.orient_frame(
            convert_to_srgb(_decode_pixels(segments), profile), exif.orientation, resolution
        )

    return Source(
        "JPEG",
        iterate_frames(),
        segments.dropped | exif.dropped,
        is_lossless=not header.quantization,
        jpeg_quality=_estimate_quality(header) if header.quantization else None,
        has_subsampled_chroma=get_sampling(header) != 0,
    )


def _parse_segments(data: bytes, limits: Limits) -> _Segments:
    segments, position, scan_count, frame_marker, component_count = _Segments(), len(_SOI), 0, 0, 0
    for _ in limit_block_count("segments"):
        if not (match := _MARKER.search(data, position)):
            break
        start, marker = match.start(), data[match.start() + 1]
        if match[0] == _EOI:
            segments.has_end_marker = True
            if match.end() < len(data):
                segments.dropped.add(metadata.TRAILING_BYTES)
            break
        position = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        body = data[start + 4 : position]
        if marker not in _FRAME_MARKERS and marker not in _TABLE_MARKERS and marker != _SOS:
            _read_metadata_segment(segments, marker, body)
            continue
        if segments.is_single_pass:
            continue
        if position > len(data):
            raise CorruptFile(f"JPEG file is truncated in a header at byte {start:,}.")
        if marker in _FRAME_MARKERS:
            precision, height, width, component_count = struct.unpack_from(">B2HB", body)
            if precision != 8:
                raise UnsupportedFormat(f"JPEG has {precision} bits per sample, and only 8 are supported.")
            FrameCounter(limits).add_frame((width, height))
            frame_marker = marker
        elif marker == _SOS:
            if (scan_count := scan_count + 1) > _MAX_SCANS:
                raise LimitExceeded(
                    f"JPEG has at least {scan_count} scans, which exceeds the limit of {_MAX_SCANS}."
                )
            segments.is_single_pass = (
                frame_marker in _SEQUENTIAL_HUFFMAN_MARKERS and body[0] == component_count
            )
            scan_end = _MARKER.search(data, position)
            position = scan_end.start() if scan_end else len(data)
        segments.buffers.append(memoryview(data)[start:position])
    if not scan_count:
        raise CorruptFile("JPEG file is truncated or corrupt: it has no scan.")
    return segments


def _read_metadata_segment(segments: _Segments, marker: int, body: bytes) -> None:
    # The presence of JFIF and the last field of Adobe select the color transform, so libjpeg needs them.
    if marker == _APP0 and body.startswith(_JFIF) and len(body) >= 14:
        unit, x, y = struct.unpack_from(">B2H", body, 7)
        segments.resolution = metadata.round_resolution(
            x, y, {1: metadata.INCH, 2: metadata.CENTIMETER}.get(unit)
        )
        segments.buffers.append(b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0")
    elif marker == _APP14 and body.startswith(_ADOBE) and len(body) >= 12:
        segments.buffers.append(b"\xff\xee\0\x0e" + body[:12])
    elif marker == _COM:
        segments.dropped.add(metadata.COMMENTS)
    else:
        prefix = next(filter(body.startswith, _SEGMENT_NAMES), b"")
        segments.dropped.add(_SEGMENT_NAMES.get(prefix, "application segments"))
        if prefix == _EXIF:
            segments.exif = segments.exif or body[6:]
        elif prefix == _ICC:
            segments.profile_chunks.append(body[len(_ICC) :])


def _decode_pixels(segments: _Segments) -> Image.Image:
    """Decode, and refuse a truncated scan, which libjpeg would fill with gray once it has seen EOI.

    A single pass needs no EOI, and then fails if it runs out of data. If the file has no EOI, its last scan
    is complete only if the pixels are the same for two different paddings.
    """
    end = b"" if segments.is_single_pass else _EOI
    image = segments.open_image(end if end and segments.has_end_marker else _ONE_BITS + end)
    image.load()
    if not segments.has_end_marker:
        difference = ImageChops.difference(image, segments.open_image(_ZERO_BITS + end))
        if difference.getbbox(alpha_only=False):
            raise CorruptFile("JPEG pixel data is truncated.")
    return image


def _estimate_quality(header: JpegImageFile) -> int:
    """Invert libjpeg's scaling of the standard luma table."""
    table = header.quantization[min(header.quantization)]
    percentage = 100 * sum(table) / _STANDARD_LUMA_TABLE_SUM
    if max(table) == 255:  # The large steps are clipped, but the smallest is not.
        percentage = max(percentage, 100 * min(table) / _STANDARD_LUMA_TABLE_MIN)
    return max(1, round(100 - percentage / 2 if percentage < 100 else 5000 / percentage))
