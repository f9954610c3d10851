"""Assemble PNG, GIF and WebP files chunk by chunk, in combinations that Pillow never writes."""

import io
import struct
import zlib
from dataclasses import dataclass

import numpy as np
from PIL import GifImagePlugin, Image

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
KEEP, CLEAR, RESTORE = 0, 1, 2  # disposal methods, numbered as in APNG


@dataclass
class Layer:
    """One stored frame of an animation. Its pixels are indices into an RGBA palette."""

    indices: np.ndarray
    offset: tuple[int, int] = (0, 0)
    disposal: int = KEEP
    blend: bool = True
    duration: int = 50


def build_png_chunk(name, body=b""):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def compress_rows(samples):
    return zlib.compress(b"".join(b"\0" + row.tobytes() for row in samples))


def build_png(samples, color_type, *chunks):
    height, width = samples.shape[:2]
    header = struct.pack(">2I5B", width, height, 8 * samples.itemsize, color_type, 0, 0, 0)
    pixels = compress_rows(samples.astype(samples.dtype.newbyteorder(">")))
    chunks = [(b"IHDR", header), *chunks, (b"IDAT", pixels), (b"IEND", b"")]
    return PNG_SIGNATURE + b"".join(build_png_chunk(*chunk) for chunk in chunks)


def build_apng(size, palette, layers, play_count=0, indexed=False, default_image=None):
    def compress_indices(indices):
        return compress_rows(indices if indexed else palette[indices])

    chunks = [(b"IHDR", struct.pack(">2I5B", *size, 8, 3 if indexed else 6, 0, 0, 0))]
    chunks.append((b"acTL", struct.pack(">2I", len(layers), play_count)))
    if indexed:
        chunks += [(b"PLTE", palette[:, :3].tobytes()), (b"tRNS", palette[:, 3].tobytes())]
    if default_image is not None:
        chunks.append((b"IDAT", compress_indices(default_image)))
    sequence = iter(range(2 * len(layers)))
    for index, layer in enumerate(layers):
        geometry = *layer.indices.shape[::-1], *layer.offset
        control = next(sequence), *geometry, layer.duration, 1000, layer.disposal, layer.blend
        chunks.append((b"fcTL", struct.pack(">5I2H2B", *control)))
        if index == 0 and default_image is None:
            chunks.append((b"IDAT", compress_indices(layer.indices)))
        else:
            chunks.append((b"fdAT", next(sequence).to_bytes(4) + compress_indices(layer.indices)))
    return PNG_SIGNATURE + b"".join(build_png_chunk(*chunk) for chunk in [*chunks, (b"IEND", b"")])


def build_gif(size, palette, layers, repeat_count=0):
    """Index 0 is transparent in the layers that blend. `repeat_count=None` omits the loop extension."""
    blocks = [b"GIF89a", struct.pack("<2H3B", *size, 0xF7, 1, 0), palette[:, :3].tobytes().ljust(768, b"\0")]
    if repeat_count is not None:
        blocks.append(b"!\xff\x0bNETSCAPE2.0\x03\x01" + struct.pack("<H", repeat_count) + b"\0")
    for index, layer in enumerate(layers):
        # Methods 0 (unspecified) and 1 both keep the frame.
        method = index % 2 if layer.disposal == KEEP else layer.disposal + 1
        blocks.append(
            b"!\xf9\x04" + struct.pack("<BH2B", method << 2 | layer.blend, layer.duration // 10, 0, 0)
        )
        blocks += GifImagePlugin.getdata(Image.fromarray(layer.indices), layer.offset)
    return b"".join(blocks) + b";"


def build_riff_chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def build_webp(size, palette, layers, play_count=0):
    """Offsets must be even. WebP has no RESTORE, so it becomes KEEP."""

    def pack_24_bits(*values):
        return b"".join(value.to_bytes(3, "little") for value in values)

    header = b"\x12\0\0\0" + pack_24_bits(size[0] - 1, size[1] - 1)
    chunks = [(b"VP8X", header), (b"ANIM", b"\xff\0\xff\xff" + struct.pack("<H", play_count))]
    for layer in layers:
        still, (left, top), (height, width) = io.BytesIO(), layer.offset, layer.indices.shape
        Image.fromarray(palette[layer.indices]).save(still, "WEBP", lossless=True)
        control = pack_24_bits(left // 2, top // 2, width - 1, height - 1, layer.duration)
        flags = bytes([2 * (not layer.blend) | (layer.disposal == CLEAR)])
        chunks.append((b"ANMF", control + flags + still.getvalue()[12:]))
    return build_riff_chunk(b"RIFF", b"WEBP" + b"".join(build_riff_chunk(*chunk) for chunk in chunks))


def generate_animation(format, seed):
    """A random combination of disposal, blending, transparency, offsets, durations and play counts."""
    random, size = np.random.default_rng(seed), (24, 20)
    palette = random.integers(256, size=(8, 4), dtype=np.uint8)
    palette[:, 3] = [0, 128, 255, 255, 255, 255, 255, 255]

    def generate_layer(covers_canvas):
        left, top = (0, 0) if covers_canvas else 2 * random.integers(7, size=2)
        width, height = size if covers_canvas else random.integers(2, (size[0] - left, size[1] - top))
        indices = random.integers(random.choice([0, 2]), 8, (height, width), dtype=np.uint8)
        duration = random.choice([0, 10, 14, 20, 25, 70, 333])
        return Layer(
            indices, (int(left), int(top)), int(random.integers(3)), random.random() < 0.6, int(duration)
        )

    has_default_image = format == "PNG" and random.random() < 0.4
    first_covers_canvas = (format == "PNG" and not has_default_image) or random.random() < 0.6
    layers = [generate_layer(first_covers_canvas), *(generate_layer(random.random() < 0.2) for _ in range(4))]
    count = int(random.choice([0, 1, 3]))
    if format == "GIF":
        return build_gif(size, palette, layers, None if seed % 4 == 0 else count)
    if format == "WEBP":
        return build_webp(size, palette, layers, count)
    default_image = generate_layer(covers_canvas=True).indices if has_default_image else None
    return build_apng(size, palette, layers, count, random.random() < 0.5, default_image)
