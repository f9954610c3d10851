"""Encode WebP."""

import struct
from collections.abc import Iterator

from PIL import Image

from pixward.files.chunks import build_riff_chunk, iterate_riff_chunks, pack_uint24
from pixward.files.decoders.webp import ALPHA_FLAG, ANIMATION_FLAG, NO_BLEND_FLAG
from pixward.files.encoders import EncoderSettings, save_image, save_within_target
from pixward.files.encoders.patches import iterate_patches
from pixward.files.palettes import MIN_OPAQUE_PIXEL, unpack_pixels
from pixward.files.source import Frame

_DEFAULT_QUALITIES = (90, 80)
_LOSSLESS_EFFORTS = [
    {"lossless": True, "quality": quality, "method": method} for quality, method in [(0, 0), (25, 1), (75, 4)]
]
_MAX_GRAPHIC_BYTES_PER_PIXEL = 0.5


def encode_webp(frames: Iterator[Frame], settings: EncoderSettings) -> bytes:
    is_lossless = settings.is_lossless and settings.quality is None
    if not settings.durations:
        return _encode_image(next(frames).image, is_lossless, settings)

    chunks: list[bytes] = []
    flags, size = ANIMATION_FLAG, (0, 0)
    for patch, duration in zip(iterate_patches(frames, alignment=2), settings.durations, strict=True):
        size = size if chunks else patch.size
        pixels, is_blended = patch.choose_pixels() if is_lossless else (patch.pixels, False)
        flags |= ALPHA_FLAG if pixels.min() < MIN_OPAQUE_PIXEL else 0
        file = memoryview(_encode_image(Image.fromarray(unpack_pixels(pixels)), is_lossless, settings))
        bitstream = [
            build_riff_chunk(name, body)
            for name, body, _ in iterate_riff_chunks(file[12:])
            if name != b"VP8X"
        ]
        (left, top), (width, height) = patch.offset, patch.size
        control = pack_uint24(left // 2, top // 2, width - 1, height - 1, duration)
        chunks.append(
            build_riff_chunk(b"ANMF", control, bytes([0 if is_blended else NO_BLEND_FLAG]), *bitstream)
        )
    header = build_riff_chunk(b"VP8X", bytes([flags, 0, 0, 0]), pack_uint24(size[0] - 1, size[1] - 1))
    animation = build_riff_chunk(b"ANIM", struct.pack("<IH", 0, settings.play_count))
    return build_riff_chunk(b"RIFF", b"WEBP", header, animation, *chunks)


def _encode_image(image: Image.Image, is_lossless: bool, settings: EncoderSettings) -> bytes:
    if not is_lossless:
        qualities = [settings.quality] if settings.quality else _DEFAULT_QUALITIES
        return save_within_target(
            image, "WEBP", [{"quality": value, "method": 2} for value in qualities], settings
        )
    # A higher effort shrinks graphics. On photos it takes 7 times as long, and saves only 6%.
    data = save_image(image, "WEBP", **_LOSSLESS_EFFORTS[0])
    is_graphic = len(data) < _MAX_GRAPHIC_BYTES_PER_PIXEL * image.width * image.height
    return save_within_target(image, "WEBP", _LOSSLESS_EFFORTS[1:], settings) if is_graphic else data
