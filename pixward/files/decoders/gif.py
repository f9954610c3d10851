"""Decode GIF with Pillow's LZW decoder."""

import struct
from functools import partial

from PIL import Image

from pixward.files import metadata
from pixward.files.decoders.compositing import Disposal, Layer, decode_layers
from pixward.files.errors import CorruptFile
from pixward.files.limits import FrameCounter, Limits, limit_block_count
from pixward.files.palettes import convert_to_palette
from pixward.files.source import Frame, Source

_EXTENSION, _IMAGE, _TRAILER = b"!,;"
_GRAPHIC_CONTROL, _COMMENT = 0xF9, 0xFE
_LOOP_EXTENSIONS = (b"\x0bNETSCAPE2.0\x03\x01", b"\x0bANIMEXTS1.0\x03\x01")
_DISPOSALS = {2: Disposal.CLEAR, 3: Disposal.RESTORE, 4: Disposal.RESTORE}  # early encoders wrote 4 for 3
_HAS_PALETTE, _IS_INTERLACED = 0x80, 0x40
_DEFAULT_CONTROL = (0, 0, 0)  # flags, delay and transparent index


def decode_gif(data: bytes, limits: Limits) -> Source:
    width, height, flags = struct.unpack_from("<2HB", data, 6)
    global_palette, position = _read_palette(data, 13, flags)
    layers: list[Layer] = []
    extent = width, height
    dropped, counter, control, play_count = set(), FrameCounter(limits), _DEFAULT_CONTROL, 1
    for _ in limit_block_count("blocks"):
        if position + 1 >= len(data) or data[position] not in (_EXTENSION, _IMAGE):
            break
        if data[position] == _EXTENSION:
            label, start = data[position + 1], position + 2
            position = _skip_sub_blocks(data, start)
            if label == _GRAPHIC_CONTROL:
                control = struct.unpack_from("<BHB", data, start + 1)
            elif data.startswith(_LOOP_EXTENSIONS, start):
                repeat_count = int.from_bytes(data[start + 14 : start + 16], "little")
                play_count = repeat_count and repeat_count + 1
            else:
                dropped.add(metadata.COMMENTS if label == _COMMENT else "application extensions")
            continue

        left, top, w, h, flags = struct.unpack_from("<4HB", data, position + 1)
        palette, start = _read_palette(data, position + 10, flags)
        position = _skip_sub_blocks(data, start + 1)
        if not layers:  # Browsers enlarge the canvas to fit the first frame, and clip later frames.
            width, height = max(width, left + w), max(height, top + h)
        # Other decoders enlarge it for every frame, and the limits must hold for those decoders too.
        extent = max(extent[0], left + w), max(extent[1], top + h)
        counter.add_frame(extent)
        control_flags, delay, transparent_index = control
        decode = partial(
            _decode_pixels,
            memoryview(data)[start:position],
            (w, h),
            palette or global_palette,
            transparent_index if control_flags & 1 else None,
            bool(flags & _IS_INTERLACED),
        )
        disposal = _DISPOSALS.get(control_flags >> 2 & 7, Disposal.KEEP)
        layers.append(Layer(decode, (left, top), (w, h), 10 * delay, disposal, is_blended=True))
        control = _DEFAULT_CONTROL

    if not (layers and width and height) or (control is not _DEFAULT_CONTROL and position >= len(data)):
        raise CorruptFile(f"GIF file is truncated or corrupt: frame {len(layers) + 1} has no pixels.")
    if data[position : position + 2] not in (b"", bytes([_TRAILER])):
        dropped.add(metadata.TRAILING_BYTES)
    frames = map(Frame, map(convert_to_palette, decode_layers((width, height), layers)))
    return Source("GIF", frames, dropped, len(layers), [layer.duration for layer in layers], play_count)


def _read_palette(data: bytes, start: int, flags: int) -> tuple[bytes, int]:
    """Return the palette that `flags` announces, which may be empty, and the position after it."""
    end = start + (6 << (flags & 7) if flags & _HAS_PALETTE else 0)
    return data[start:end], end


def _skip_sub_blocks(data: bytes, position: int) -> int:
    end = len(data)
    while position < end and (size := data[position]):
        position += 1 + size
    return position + 1


def _decode_pixels(
    data: memoryview,
    size: tuple[int, int],
    palette: bytes,
    transparent_index: int | None,
    is_interlaced: bool,
) -> Image.Image:
    if 0 in size:
        return Image.new("RGB", size)
    image = Image.frombytes("P", size, bytes(data[1:]), "gif", data[0], is_interlaced, -1)
    image.putpalette(palette.ljust(768, b"\0"))
    if transparent_index is not None:
        image.info["transparency"] = transparent_index
    return image
