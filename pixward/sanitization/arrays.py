"""Conversion between Pillow images and pixel arrays, and the tiling that bounds memory use."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

type Array = NDArray[Any]

_TILE_SIZE = 480
TILE_ALIGNMENT = 4

# Until it has freed one block this large, glibc returns each tile's temporaries to the kernel, and the page
# faults for the next tile take a quarter of the time. The block is never written, so it uses no memory.
np.empty(2**24, np.uint8)


class Box(NamedTuple):
    """A rectangle in Pillow's order. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def contains(self, other: Self) -> bool:
        return self.union(other) == self

    def overlaps(self, other: Self) -> bool:
        return min(self.intersection(other).size) > 0

    def union(self, other: Self) -> Self:
        return type(self)(
            *map(min, self[:2], other[:2], strict=True), *map(max, self[2:], other[2:], strict=True)
        )

    def intersection(self, other: Self) -> Self:
        return type(self)(
            *map(max, self[:2], other[:2], strict=True), *map(min, self[2:], other[2:], strict=True)
        )

    def pad(self, margin: int) -> Self:
        return type(self)(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def translate(self, x: int, y: int) -> Self:
        return type(self)(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def relative_to(self, other: Self) -> Self:
        return self.translate(-other.left, -other.top)

    def upscale(self, factor: int) -> Self:
        return type(self)(*(edge * factor for edge in self))

    def downscale(self, factor: int) -> Self:
        return type(self)(*(math.ceil(edge / factor) for edge in self))


def iterate_tiles(size: tuple[int, int], alignment: int = TILE_ALIGNMENT) -> Iterator[Box]:
    """Tiles of about equal area, which start at multiples of `alignment`. A thin image gets long tiles."""
    max_length = _TILE_SIZE**2 // min(*size, _TILE_SIZE)

    def split_axis(length: int) -> Iterator[tuple[int, int]]:
        step = math.ceil(length / math.ceil(length / max_length) / alignment) * alignment
        return pairwise([*range(0, length, step), length])

    for (top, bottom), (left, right) in product(split_axis(size[1]), split_axis(size[0])):
        yield Box(left, top, right, bottom)


def map_tiles(operation: Callable[[Array], Array], image: Image.Image, margin: int) -> Image.Image:
    """Apply `operation`, whose output pixels depend on no input further away than `margin`, tile by tile."""
    result = Image.new(image.mode, image.size)
    for tile in iterate_tiles(image.size):
        window = tile.pad(margin).intersection(Box(0, 0, *image.size))
        pixels = operation(to_array(image.crop(window)))
        result.paste(to_image(pixels[tile.relative_to(window).slices]), tile[:2])
    return result


def to_array(image: Image.Image) -> Array:
    return np.atleast_3d(np.asarray(image))


def to_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def has_alpha(pixels: Array) -> bool:
    return pixels.shape[-1] in {2, 4}


def max_over_channels(values: Array) -> Array:
    """Many times faster than `values.max(-1)`, which NumPy does not vectorize over so short an axis."""
    result: Array = np.ascontiguousarray(np.moveaxis(values, -1, 0)).max(0)
    return result


def compute_distance(first: Array, second: Array) -> Array:
    """The largest difference in any channel, between 8-bit colors."""
    return max_over_channels(np.maximum(first, second) - np.minimum(first, second))


def pack_colors(pixels: Array) -> Array:
    """One integer for each pixel."""
    keys = pixels[..., 0].astype(np.uint32)
    for channel in range(1, pixels.shape[-1]):
        keys <<= 8
        keys |= pixels[..., channel]
    return keys


def unpack_colors(keys: Array, channel_count: int) -> Array:
    return keys.astype(">u4").view(np.uint8).reshape(-1, 4)[:, 4 - channel_count :]


def index_colors(pixels: Array) -> tuple[Array, Array]:
    """The distinct colors in ascending order, and each pixel's index into them."""
    keys = pack_colors(pixels).ravel()
    # Graphics consist of long runs of one color, so sorting one key for each run is much faster.
    run_starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    distinct_keys, run_indices = np.unique(keys[run_starts], return_inverse=True)
    indices = run_indices.astype(np.int32).repeat(np.diff(run_starts, append=len(keys)))
    return unpack_colors(distinct_keys, pixels.shape[-1]), indices.reshape(pixels.shape[:-1])
