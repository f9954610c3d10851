"""Exact conversions between palette images and packed RGBA pixels."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixward.files.strips import iterate_strips

# Little-endian RGBA, so alpha is the highest byte. A fully transparent pixel is 0.
type PackedPixels = NDArray[np.uint32]
type PaletteIndices = NDArray[np.uint8]

MAX_COLORS = 256
MIN_OPAQUE_PIXEL, MIN_VISIBLE_PIXEL = 255 << 24, 1 << 24


def pack_pixels(image: Image.Image) -> PackedPixels:
    if image.mode == "P":
        return np.asarray(_get_palette(image)[np.asarray(image)])
    pixels = np.asarray(image if image.mode == "RGBA" else image.convert("RGBA")).view("<u4")[..., 0]
    return pixels * (pixels >= MIN_VISIBLE_PIXEL) if image.has_transparency_data else pixels


def unpack_pixels(pixels: PackedPixels) -> NDArray[np.uint8]:
    """Return the same pixels with a last axis of 4 channels."""
    return np.ascontiguousarray(pixels, "<u4")[..., None].view(np.uint8)


def index_packed_pixels(pixels: PackedPixels) -> tuple[PaletteIndices, PackedPixels] | None:
    """Return the index of each pixel and the sorted palette, or None if there are more than 256 colors."""
    counts = Image.fromarray(unpack_pixels(pixels)).getcolors(MAX_COLORS)
    if counts is None:
        return None
    colors = np.sort(np.array([color for _, color in counts], np.uint8).view("<u4")[:, 0])
    # A multiply-shift hash to 16 bits is collision-free with a probability of about 0.6.
    generator = np.random.default_rng()
    while True:
        multiplier = generator.integers(2**32, dtype=np.uint32) | 1
        if len(set((colors * multiplier >> 16).tolist())) == len(colors):
            break
    table, indices = np.zeros(2**16, np.uint8), np.empty(pixels.shape, np.uint8)
    table[colors * multiplier >> 16] = np.arange(len(colors))
    for rows in iterate_strips(pixels.shape[1], pixels.shape[0]):
        indices[rows] = table.take(pixels[rows] * multiplier >> 16)
    return indices, colors


def convert_to_palette(image: Image.Image) -> Image.Image:
    """Return the same pixels in mode P, or `image` if it has more than 256 colors.

    The palette holds each used color once, sorted by value, so its order carries no information.
    """
    if image.mode != "P":
        indexed = index_packed_pixels(pack_pixels(image))
        return _set_palette(Image.fromarray(indexed[0]), indexed[1]) if indexed else image
    palette = _get_palette(image)
    colors = np.unique(palette[np.flatnonzero(image.histogram())])
    return _set_palette(image.point(np.searchsorted(colors, palette).tolist()), colors)


def expand_palette(image: Image.Image) -> Image.Image:
    """Return the same pixels in mode L, LA, RGB or RGBA."""
    is_gray = image.mode in {"1", "L", "LA", "La"}
    mode = ("L" if is_gray else "RGB") + ("A" if image.has_transparency_data else "")
    return image if image.mode == mode else image.convert(mode)


@dataclass
class SharedPalette:
    """The palette of a whole animation, which grows with each frame. Index 0 is transparent."""

    indices: dict[int, int] = field(default_factory=lambda: {0: 0})

    @property
    def colors(self) -> PackedPixels:
        return np.array(list(self.indices), "<u4")

    def add_colors(self, colors: PackedPixels) -> PaletteIndices | None:
        """Return the index of each color. If they do not all fit, add none and return None."""
        if len(self.indices.keys() | colors.tolist()) > MAX_COLORS:
            return None
        indices = [self.indices.setdefault(color, len(self.indices)) for color in colors.tolist()]
        return np.array(indices, np.uint8)

    def index_pixels(self, pixels: PackedPixels) -> PaletteIndices | None:
        """Like `add_colors`, for each pixel."""
        indexed = index_packed_pixels(pixels)
        return (
            indices[indexed[0]] if indexed and (indices := self.add_colors(indexed[1])) is not None else None
        )


def _get_palette(image: Image.Image) -> PackedPixels:
    """Return 256 colors. An index past the end of the stored palette is opaque black."""
    image.apply_transparency()
    stored = bytes(image.getpalette("RGBA") or [])
    colors = np.frombuffer(stored + b"\0\0\0\xff" * MAX_COLORS, "<u4", MAX_COLORS)
    return np.asarray(colors * (colors >= MIN_VISIBLE_PIXEL))


def _set_palette(indices: Image.Image, colors: PackedPixels) -> Image.Image:
    mode = "RGB" if colors.min() >= MIN_OPAQUE_PIXEL else "RGBA"
    indices.putpalette(unpack_pixels(colors)[:, : len(mode)].tobytes(), mode)
    return indices
