"""Decode PNG and APNG with libpng."""

__lazy_modules__ = ["imagecodecs"]

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import imagecodecs
from PIL import Image

from pixward.files import metadata
from pixward.files.chunks import PNG_SIGNATURE, build_png_chunk, iterate_png_chunks, unpack_optional_chunk
from pixward.files.color import Profile, convert_samples
from pixward.files.decoders.compositing import Disposal, Layer, decode_layers
from pixward.files.decoders.png_color import read_png_profile
from pixward.files.errors import CorruptFile
from pixward.files.limits import FrameCounter, Limits
from pixward.files.palettes import convert_to_palette
from pixward.files.source import Frame, Resolution, Source

_GRAY, _RGB, _PALETTE = 0, 2, 3
_CHANNEL_COUNTS = {_GRAY: 1, _RGB: 3, _PALETTE: 1, 4: 2, 6: 4}  # by color type
# The first column, first row, column step and row step of each pass.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_DISPOSALS = {1: Disposal.CLEAR, 2: Disposal.RESTORE}
_ESSENTIAL_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"fcTL", b"fdAT"}
_CHUNK_NAMES = {
    b"eXIf": metadata.EXIF,
    b"iCCP": metadata.ICC_PROFILE,
    b"tIME": metadata.DESCRIPTIONS,
    **dict.fromkeys([b"tEXt", b"zTXt", b"iTXt"], "text chunks"),
}
_INFLATE_INPUT_BYTES = 2**14


@dataclass
class _Chunks:
    """The chunks of a file, grouped by purpose."""

    headers: dict[bytes, bytes] = field(default_factory=dict)  # the first of each name before IDAT
    default_image: list[memoryview] = field(default_factory=list)
    frames: list[tuple[memoryview, list[memoryview]]] = field(default_factory=list)  # fcTL and pixel data
    dropped: set[str] = field(default_factory=set)


def decode_png(data: bytes, limits: Limits) -> Source:
    chunks = _group_chunks(data)
    headers, dropped = chunks.headers, chunks.dropped
    width, height, bit_depth, color_type = struct.unpack_from(">2I2B", headers[b"IHDR"])
    size = width, height
    if not (width and height and color_type in _CHANNEL_COUNTS and bit_depth in {1, 2, 4, 8, 16}):
        raise CorruptFile(f"PNG header is invalid: {size=}, {bit_depth=}, {color_type=}.")
    if bit_depth == 16:
        dropped.add(metadata.LOW_BITS)

    decode = partial(_decode_pixels, headers, read_png_profile(headers))
    frame_count, play_count = unpack_optional_chunk(">2I", headers.get(b"acTL")) or (0, 0)
    if len(chunks.frames) < frame_count:
        raise CorruptFile(f"PNG file is truncated: it has {len(chunks.frames)} of {frame_count:,} frames.")
    layers = []
    for control, data_chunks in chunks.frames[:frame_count]:
        _, w, h, left, top, numerator, denominator, disposal, blend = struct.unpack(">5I2H2B", control)
        timing = 1000 * numerator / (denominator or 100), _DISPOSALS.get(disposal, Disposal.KEEP)
        layers.append(Layer(partial(decode, (w, h), data_chunks), (left, top), (w, h), *timing, blend == 1))
        if not layers[-1].fits_within(size):
            raise CorruptFile(f"PNG frame {len(layers)} covers {layers[-1].box}, outside the canvas {size}.")
    if len(chunks.frames) > frame_count or (layers and chunks.frames[0][1] is not chunks.default_image):
        dropped.add(metadata.HIDDEN_FRAMES)
    layers = layers or [Layer(partial(decode, size, chunks.default_image), (0, 0), size)]
    counter = FrameCounter(limits)
    for _ in layers:
        counter.add_frame(size)

    exif = metadata.parse_exif(headers.get(b"eXIf"))
    dropped |= exif.dropped

    def finish_frame(image: Image.Image) -> Frame:
        if color_type == _GRAY and bit_depth == 1 and image.mode == "L":
            image = image.convert("1", dither=Image.Dither.NONE)
        elif color_type == _PALETTE or bit_depth < 8:
            image = convert_to_palette(image)
        return metadata.orient_frame(image, exif.orientation, _get_resolution(headers))

    frames = map(finish_frame, decode_layers(size, layers))
    return Source("PNG", frames, dropped, len(layers), [layer.duration for layer in layers], play_count)


def _group_chunks(data: bytes) -> _Chunks:
    chunks, end = _Chunks(), len(PNG_SIGNATURE)
    for name, body, is_corrupt in iterate_png_chunks(memoryview(data)):
        end += 12 + len(body)
        if is_corrupt and name in _ESSENTIAL_CHUNKS:
            raise CorruptFile(f"PNG chunk {name.decode()} has a wrong checksum.")
        if name in _CHUNK_NAMES or (name[1:2].islower() and name not in {b"acTL", b"fcTL", b"fdAT"}):
            chunks.dropped.add(_CHUNK_NAMES.get(name, metadata.PRIVATE_CHUNKS))
        match name:
            case b"IEND":
                break
            case b"IDAT":
                chunks.default_image.append(body)
            case b"fcTL":
                chunks.frames.append((body, [] if chunks.default_image else chunks.default_image))
            case b"fdAT" if chunks.frames:
                chunks.frames[-1][1].append(body[4:])
            case _ if not chunks.default_image and not is_corrupt:
                chunks.headers.setdefault(name, bytes(body))
    if len(chunks.headers.get(b"IHDR", b"")) != 13 or not chunks.default_image:
        raise CorruptFile("PNG file is truncated or corrupt: it has no IHDR or no IDAT chunk.")
    if end < len(data):
        chunks.dropped.add(metadata.TRAILING_BYTES)
    return chunks


def _get_resolution(headers: dict[bytes, bytes]) -> Resolution | None:
    x, y, unit = unpack_optional_chunk(">2IB", headers.get(b"pHYs")) or (0, 0, 0)
    return metadata.round_resolution(x, y, metadata.METER if unit == 1 else None)


def _decode_pixels(
    headers: dict[bytes, bytes], profile: Profile, size: tuple[int, int], data_chunks: list[memoryview]
) -> Image.Image:
    """Decode one frame as a PNG file of its own.

    The data is inflated here and stored again uncompressed, because libpng would also inflate any amount of
    data past the last row.
    """
    header, file, compressor = (
        struct.pack(">2I", *size) + headers[b"IHDR"][8:],
        io.BytesIO(),
        zlib.compressobj(0),
    )
    file.write(PNG_SIGNATURE + build_png_chunk(b"IHDR", header))
    for name in {_PALETTE: (b"PLTE", b"tRNS"), _GRAY: (b"tRNS",), _RGB: (b"tRNS",)}.get(header[9], ()):
        if name in headers:
            file.write(build_png_chunk(name, headers[name]))
    for scanlines in _inflate_scanlines(data_chunks, _count_scanline_bytes(header)):
        file.write(build_png_chunk(b"IDAT", compressor.compress(scanlines)))
    file.write(build_png_chunk(b"IDAT", compressor.flush()) + build_png_chunk(b"IEND"))
    samples = imagecodecs.png_decode(file.getvalue())
    file.close()
    return convert_samples(samples, profile)


def _count_scanline_bytes(header: bytes) -> int:
    width, height, bit_depth, color_type, _, _, is_interlaced = struct.unpack(">2I5B", header)
    bits_per_pixel, byte_count = bit_depth * _CHANNEL_COUNTS[color_type], 0
    for left, top, column_step, row_step in _ADAM7 if is_interlaced else [(0, 0, 1, 1)]:
        if column_count := len(range(left, width, column_step)):
            byte_count += len(range(top, height, row_step)) * (1 + (column_count * bits_per_pixel + 7) // 8)
    return byte_count


def _inflate_scanlines(data_chunks: list[memoryview], byte_count: int) -> Iterator[bytes]:
    decompressor, remaining = zlib.decompressobj(), byte_count
    for chunk in data_chunks:
        for start in range(0, len(chunk), _INFLATE_INPUT_BYTES):
            if decompressor.eof:
                break
            yield (output := decompressor.decompress(chunk[start : start + _INFLATE_INPUT_BYTES], remaining))
            remaining -= len(output)
            if not remaining:
                return
    raise CorruptFile(f"PNG pixel data is truncated: {remaining:,} of {byte_count:,} bytes are missing.")
