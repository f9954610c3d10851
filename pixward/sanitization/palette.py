"""Map sanitized pixels back to the colors of a palette image."""

import numpy as np
from PIL import Image

from pixward.sanitization.arrays import Array, index_colors, iterate_tiles, to_array
from pixward.sanitization.flat_colors import FlatColors

_CHUNK_SIZE = 1024  # colors whose distances to the palette fit in the CPU cache


def derive_palette(frame: Image.Image, flat_colors: FlatColors) -> Array:
    """The colors of `frame`, with near duplicates of flat colors merged, in ascending order."""
    counted_colors = frame.getcolors(frame.width * frame.height) or []
    colors = np.array([color for _, color in sorted(counted_colors, reverse=True)[:256]], np.uint8)
    return index_colors(flat_colors.snap_colors(colors)[0])[0]


def apply_palette(frame: Image.Image, palette: Array) -> Image.Image:
    """A P image with the nearest color of `palette` for each pixel. Pillow's own lookup is approximate."""
    entries = palette.astype(np.float32)
    offsets = np.square(entries).sum(1) / 2
    result = np.empty(frame.size[::-1], np.uint8)
    for tile in iterate_tiles(frame.size):
        colors, indices = index_colors(to_array(frame.crop(tile)))
        chunks = np.split(colors.astype(np.float32), range(_CHUNK_SIZE, len(colors), _CHUNK_SIZE))
        nearest = np.concatenate([(chunk @ entries.T - offsets).argmax(1) for chunk in chunks])
        result[tile.slices] = nearest.astype(np.uint8)[indices]
    image = Image.fromarray(result)
    image.putpalette(palette.tobytes(), frame.mode)
    return image
