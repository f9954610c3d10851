"""Find the part of an animation frame that differs from the previous frame."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pixward.files.palettes import MIN_OPAQUE_PIXEL, PackedPixels, pack_pixels
from pixward.files.source import Frame

type Region = tuple[slice, slice]  # rows and columns


@dataclass(frozen=True)
class Patch:
    region: Region
    pixels: PackedPixels
    is_changed: NDArray[np.bool_]

    @property
    def offset(self) -> tuple[int, int]:
        return self.region[1].start, self.region[0].start

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def build_overlay(self) -> PackedPixels:
        """Return the pixels with the unchanged ones transparent."""
        return self.pixels * self.is_changed

    def choose_pixels(self) -> tuple[PackedPixels, bool]:
        """Return the pixels or the overlay, whichever has fewer runs, and whether it must be blended."""
        if not self.is_changed.all() and not (self.is_changed & (self.pixels < MIN_OPAQUE_PIXEL)).any():
            overlay = self.build_overlay()
            if _count_runs(overlay) < _count_runs(self.pixels):
                return overlay, True
        return self.pixels, False


def find_region(mask: NDArray[np.bool_], alignment: int = 1) -> Region:
    """Return the bounding box of `mask`, with aligned offsets, or one pixel if it is empty."""
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return slice(0, 1), slice(0, 1)
    top, left = (int(indices[0]) // alignment * alignment for indices in (rows, columns))
    return slice(top, int(rows[-1]) + 1), slice(left, int(columns[-1]) + 1)


def iterate_patches(frames: Iterable[Frame], alignment: int = 1) -> Iterator[Patch]:
    """The first patch is the whole first frame."""
    previous = None
    for frame in frames:
        pixels = pack_pixels(frame.image)
        is_changed = np.ones(pixels.shape, bool) if previous is None else pixels != previous
        region, previous = find_region(is_changed, alignment), pixels
        yield Patch(region, pixels[region], is_changed[region])


def _count_runs(pixels: PackedPixels) -> int:
    return int(np.count_nonzero(pixels[:, 1:] != pixels[:, :-1]))
