"""Encode GIF with Pillow's LZW encoder."""

import itertools
import struct
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from pixward.files.encoders import EncoderSettings
from pixward.files.encoders.patches import Patch, find_region
from pixward.files.palettes import (
    MAX_COLORS,
    MIN_OPAQUE_PIXEL,
    PackedPixels,
    PaletteIndices,
    SharedPalette,
    convert_to_palette,
    index_packed_pixels,
    pack_pixels,
    unpack_pixels,
)
from pixward.files.source import Frame

_KEEP, _CLEAR = 1, 2  # disposal methods
_HAS_PALETTE = 0x80
_ALPHA_THRESHOLD = 128 << 24
_MAX_ITERATIONS, _PIXELS_PER_ITERATION = 12, 20_000  # of k-means, whose cost then follows the pixel count


def encode_gif(frames: Iterator[Frame], settings: EncoderSettings) -> bytes:
    palette, blocks, size = SharedPalette(), [], (0, 0)
    for index, (patch, disposal) in enumerate(_iterate_patches(map(_pack_frame, frames))):
        size = size if index else patch.size
        pixels, _ = patch.choose_pixels()
        # Quantizing only the changed pixels leaves a static background as it is.
        indices, colors = index_packed_pixels(pixels) or _quantize_colors(patch.build_overlay())
        # A still image gets no transparent index unless it needs one.
        if settings.durations and (shared_indices := palette.add_colors(colors)) is not None:
            indices, flags, table, is_transparent = shared_indices[indices], 0, b"", True
        else:
            (flags, table), is_transparent = _build_color_table(colors), bool(colors[0] == 0)
        if settings.durations or is_transparent:
            delay = settings.durations[index] // 10 if settings.durations else 0
            blocks.append(b"!\xf9\x04" + struct.pack("<BH2B", disposal << 2 | is_transparent, delay, 0, 0))
        blocks += [
            b",",
            struct.pack("<4HB", *patch.offset, *patch.size, flags),
            table,
            _compress_lzw(indices),
        ]

    flags, table = _build_color_table(palette.colors)
    header = [b"GIF89a", struct.pack("<2H3B", *size, flags, 0, 0), table]
    if settings.durations and settings.play_count != 1:  # GIF counts the repeats after the first play.
        header.append(
            b"!\xff\x0bNETSCAPE2.0\x03\x01" + struct.pack("<HB", max(settings.play_count - 1, 0), 0)
        )
    return b"".join([*header, *blocks, b";"])


def _pack_frame(frame: Frame) -> PackedPixels:
    pixels = pack_pixels(frame.image)
    return (
        (pixels | MIN_OPAQUE_PIXEL) * (pixels >= _ALPHA_THRESHOLD)
        if frame.image.has_transparency_data
        else pixels
    )


def _iterate_patches(frames: Iterable[PackedPixels]) -> Iterator[tuple[Patch, int]]:
    """Yield each frame's patch and disposal method.

    A patch cannot make a pixel transparent, so the previous patch covers that pixel and is then cleared.
    """
    canvas = None
    for pixels, next_pixels in itertools.pairwise(itertools.chain(frames, [None])):
        assert pixels is not None
        is_changed = np.ones(pixels.shape, bool) if canvas is None else pixels != canvas
        is_erased = np.False_ if next_pixels is None else (next_pixels == 0) & (pixels != 0)
        region, canvas = find_region(is_changed | is_erased), pixels
        yield Patch(region, pixels[region], is_changed[region]), _CLEAR if is_erased.any() else _KEEP
        if is_erased.any():
            canvas = pixels.copy()
            canvas[region] = 0


def _quantize_colors(pixels: PackedPixels) -> tuple[PaletteIndices, PackedPixels]:
    """Reduce to a sorted palette of at most 256 colors, without dithering. Transparency stays exact."""
    if indexed := index_packed_pixels(pixels):
        return indexed
    is_visible = pixels != 0
    visible = Image.fromarray(unpack_pixels(pixels[is_visible][None])).convert("RGB")
    quantized = convert_to_palette(_cluster_colors(visible))
    colors = np.frombuffer(bytes(quantized.getpalette("RGBA") or []), "<u4")
    if is_visible.all():
        return np.asarray(quantized).reshape(pixels.shape), colors
    indices = np.zeros(pixels.shape, np.uint8)
    indices[is_visible] = np.asarray(quantized)[0] + 1
    return indices, np.insert(colors, 0, 0)


def _cluster_colors(row: Image.Image) -> Image.Image:
    """Run k-means on a sample, starting from an octree. Pillow's own k-means takes seconds."""
    quantized = row.quantize(MAX_COLORS - 1, Image.Quantize.FASTOCTREE)
    iteration_count = min(_MAX_ITERATIONS, row.width // _PIXELS_PER_ITERATION)
    if not iteration_count:
        return quantized
    sample = row.resize((_PIXELS_PER_ITERATION, 1), Image.Resampling.NEAREST)
    channels, centers = np.asarray(sample)[0].T, np.reshape(quantized.getpalette() or [], (-1, 3))
    for _ in range(iteration_count):
        quantized.putpalette(centers.astype(np.uint8).tobytes())
        labels = np.asarray(sample.quantize(palette=quantized, dither=Image.Dither.NONE))[0]
        sums = np.stack([np.bincount(labels, channel, len(centers)) for channel in channels], axis=1)
        counts = np.bincount(labels, minlength=len(centers))[:, None]
        centers = np.where(counts, np.rint(sums / np.maximum(counts, 1)), centers)
    # Pillow assigns by 6 bits a channel. The means of its last assignment keep flat colors exact.
    quantized = row.quantize(palette=quantized, dither=Image.Dither.NONE)
    quantized.putpalette(centers.astype(np.uint8).tobytes())
    return quantized


def _build_color_table(colors: PackedPixels) -> tuple[int, bytes]:
    """Return the flags that announce the table, and the table."""
    bit_count = max(1, (len(colors) - 1).bit_length())
    return _HAS_PALETTE | bit_count - 1, unpack_pixels(colors)[:, :3].tobytes().ljust(3 << bit_count, b"\0")


def _compress_lzw(indices: PaletteIndices) -> bytes:
    code_size = max(2, int(indices.max()).bit_length())
    return bytes([code_size]) + Image.fromarray(indices).tobytes("gif", "L", code_size) + b"\0"
