"""Decode WebP with libwebp."""

__lazy_modules__ = ["imagecodecs"]

from functools import partial

import imagecodecs
from PIL import Image

from pixward.files import metadata
from pixward.files.chunks import build_riff_chunk, iterate_riff_chunks, pack_uint24, unpack_uint24
from pixward.files.color import Profile, convert_samples
from pixward.files.color_spaces import SRGB
from pixward.files.decoders.compositing import Disposal, Layer, decode_layers
from pixward.files.errors import CorruptFile
from pixward.files.limits import FrameCounter, Limits
from pixward.files.palettes import convert_to_palette
from pixward.files.source import Source

ALPHA_FLAG, ANIMATION_FLAG = 0x10, 0x02  # in VP8X
NO_BLEND_FLAG, CLEAR_FLAG = 0x02, 0x01  # in ANMF
_LOSSY, _LOSSLESS, _ALPHA = b"VP8 ", b"VP8L", b"ALPH"
_PIXEL_CHUNKS = {_LOSSY, _LOSSLESS, _ALPHA, b"ANMF"}
_CHUNK_NAMES = {b"EXIF": metadata.EXIF, b"XMP ": metadata.XMP, b"ICCP": metadata.ICC_PROFILE}
_SIZE_MASK = 2**14 - 1

type _Chunks = dict[bytes, memoryview]


def decode_webp(data: bytes, limits: Limits) -> Source:
    end = 8 + int.from_bytes(data[4:8], "little")
    dropped = {metadata.TRAILING_BYTES} if end < len(data) else set()
    chunks, stored_frames = _group_chunks(memoryview(data)[12:end], dropped)
    profile = bytes(chunks.get(b"ICCP", b"")) or SRGB
    counter, is_lossless = FrameCounter(limits), _LOSSY not in chunks
    layers: list[Layer] = []
    if stored_frames and b"VP8X" in chunks and chunks[b"VP8X"][0] & ANIMATION_FLAG:
        if end > len(data) and not chunks.keys() & {b"EXIF", b"XMP "}:  # these follow the last frame
            raise CorruptFile(f"WebP file is truncated: it has {len(data):,} of {end:,} bytes.")
        width, height = (value + 1 for value in unpack_uint24(chunks[b"VP8X"][4:10]))
        size = width, height
        for body in stored_frames:
            counter.add_frame(size)
            frame_chunks, _ = _group_chunks(body[16:], dropped)
            is_lossless &= _LOSSY not in frame_chunks
            x, y, _, _, duration = unpack_uint24(body[:15])
            disposal = Disposal.CLEAR if body[15] & CLEAR_FLAG else Disposal.KEEP
            decode, is_blended = partial(_decode_pixels, frame_chunks, profile), not body[15] & NO_BLEND_FLAG
            layer = Layer(decode, (2 * x, 2 * y), _read_size(frame_chunks), duration, disposal, is_blended)
            if not layer.fits_within(size):
                raise CorruptFile(
                    f"WebP frame {len(layers) + 1} covers {layer.box}, outside the canvas {size}."
                )
            layers.append(layer)
    else:
        counter.add_frame(size := _read_size(chunks))
        layers.append(Layer(partial(_decode_pixels, chunks, profile), (0, 0), size))

    exif = metadata.parse_exif(bytes(chunks.get(b"EXIF", b"")))
    images = decode_layers(size, layers)
    if is_lossless:  # Lossless WebP stores up to 256 colors as a palette.
        images = map(convert_to_palette, images)
    return Source(
        "WEBP",
        map(partial(metadata.orient_frame, orientation=exif.orientation), images),
        dropped | exif.dropped,
        len(layers),
        [layer.duration for layer in layers],
        play_count=int.from_bytes(chunks.get(b"ANIM", b"")[4:6], "little"),
        is_lossless=is_lossless,
        has_subsampled_chroma=not is_lossless,
    )


def _group_chunks(data: memoryview, dropped: set[str]) -> tuple[_Chunks, list[memoryview]]:
    """Return the first chunk of each name, and all ANMF chunks. Add the metadata to `dropped`."""
    chunks: _Chunks = {}
    stored_frames: list[memoryview] = []
    for name, body, is_truncated in iterate_riff_chunks(data):
        if is_truncated and name in _PIXEL_CHUNKS:
            raise CorruptFile(f"WebP file is truncated in chunk {name.decode().strip()}.")
        if name not in _PIXEL_CHUNKS and name not in {b"VP8X", b"ANIM"}:
            dropped.add(_CHUNK_NAMES.get(name, metadata.PRIVATE_CHUNKS))
        if name == b"ANMF":
            stored_frames.append(body)
        else:
            chunks.setdefault(name, body)
    return chunks, stored_frames


def _read_size(chunks: _Chunks) -> tuple[int, int]:
    """Read the size from the bitstream, which is the size that libwebp decodes."""
    if _LOSSLESS in chunks:
        bits = int.from_bytes(chunks[_LOSSLESS][1:5], "little")
        return (bits & _SIZE_MASK) + 1, (bits >> 14 & _SIZE_MASK) + 1
    if _LOSSY in chunks:
        bits = int.from_bytes(chunks[_LOSSY][6:10], "little")
        return bits & _SIZE_MASK, bits >> 16 & _SIZE_MASK
    raise CorruptFile("WebP file is truncated or corrupt: a frame has no VP8 or VP8L chunk.")


def _decode_pixels(chunks: _Chunks, profile: Profile) -> Image.Image:
    """Decode one frame as a WebP file of its own."""
    names = [_LOSSLESS] if _LOSSLESS in chunks else [_ALPHA, _LOSSY] if _ALPHA in chunks else [_LOSSY]
    bitstream = [build_riff_chunk(name, chunks[name]) for name in names]
    if _ALPHA in names:
        width, height = _read_size(chunks)
        bitstream.insert(
            0, build_riff_chunk(b"VP8X", bytes([ALPHA_FLAG, 0, 0, 0]), pack_uint24(width - 1, height - 1))
        )
    return convert_samples(imagecodecs.webp_decode(build_riff_chunk(b"RIFF", b"WEBP", *bitstream)), profile)
