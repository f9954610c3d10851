"""A random separable warp: borders stay fixed, and rows and columns stay straight."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pixward.sanitization.arrays import Array, Box

BLOCK_SIZE = 16  # output pixels for each matrix product; tiles start at multiples of it
_MAX_DISPLACEMENT = 16  # in pixels
_MAX_RELATIVE_DISPLACEMENT = 0.025  # as a fraction of the frame's shorter side
_MAX_SLOPE = 0.075  # the largest change of local scale
_MODULATION_DEPTH = 0.25  # of the displacement, so that no single translation realigns the image
# From the longer axis. A diagonal shift would move many 8-pixel blocks exactly onto a neighbor.
_ANGLE_RANGE = (math.radians(15), math.radians(30))
_LANCZOS_RADIUS = 4
_BLOCK_SPAN = math.ceil(BLOCK_SIZE * (1 + _MAX_SLOPE)) + 2 * _LANCZOS_RADIUS  # source pixels of one block


def get_max_shift(frame_size: tuple[int, int]) -> float:
    """The limit of the Euclidean displacement, in pixels."""
    return min(_MAX_DISPLACEMENT, _MAX_RELATIVE_DISPLACEMENT * min(frame_size))


def sample_positions(length: int, max_shift: float, generator: np.random.Generator) -> Array:
    """For each output pixel along one axis, its position in the source.

    The displacement rises from each border as steeply as `_MAX_SLOPE` allows, because a payload survives
    wherever it is small. The middle of the image, which usually has the subject, is distorted least.
    """
    positions = np.arange(length, dtype=np.float64)
    wavelength = max(30 * max_shift, length / 3) * generator.uniform(1, 1.5)
    wave = np.sin(2 * np.pi * (positions / wavelength + generator.random()))
    ramps = _MAX_SLOPE * np.minimum(positions, positions[::-1])
    shifts = np.minimum(ramps, max_shift * (1 - _MODULATION_DEPTH * (1 + wave) / 2))
    # Round the corners, which would bend diagonal lines sharply. The odd reflection keeps both ends at 0.
    radius = math.ceil(3 * max_shift)
    window = np.hanning(2 * radius + 1)
    shifts = np.convolve(
        np.pad(shifts, radius, "reflect", reflect_type="odd"), window / window.sum(), "valid"
    )
    result: Array = positions + generator.choice([-1, 1]) * shifts
    return result


class AxisResampler:
    """Lanczos resampling along one axis, as a banded matrix in dense blocks.

    Matrix products are about ten times faster here than `cv2.remap`, which cannot use separability.
    """

    def __init__(self, positions: Array) -> None:
        self.positions, length = positions, len(positions)
        self.nearest_indices = positions.round().astype(np.intp)
        self.span = min(_BLOCK_SPAN, length)
        blocks = np.pad(positions, (0, -length % BLOCK_SIZE), "edge").reshape(-1, BLOCK_SIZE)
        self.starts = (blocks[:, 0].astype(np.intp) + 1 - _LANCZOS_RADIUS).clip(0, length - self.span)
        offsets = (blocks - self.starts[:, None]).astype(np.float32)
        distances = offsets[..., None] - np.arange(self.span, dtype=np.float32)
        weights = (
            np.sinc(distances) * np.sinc(distances / _LANCZOS_RADIUS) * (abs(distances) < _LANCZOS_RADIUS)
        )
        self.weights = weights / weights.sum(2, keepdims=True)

    def get_source_range(self, start: int, stop: int) -> tuple[int, int]:
        return int(self.starts[start // BLOCK_SIZE]), int(self.starts[(stop - 1) // BLOCK_SIZE]) + self.span

    def resample_rows(self, source: Array, source_start: int, start: int, stop: int) -> Array:
        """The output rows from `start` to `stop`, from a float plane whose first row is `source_start`."""
        output = np.empty((stop - start, source.shape[1]), np.float32)
        for row in range(0, len(output), BLOCK_SIZE):
            index, block = (start + row) // BLOCK_SIZE, output[row : row + BLOCK_SIZE]
            first = self.starts[index] - source_start
            np.matmul(self.weights[index, : len(block)], source[first : first + self.span], block)
        return output


@dataclass(frozen=True)
class Warp:
    horizontal: AxisResampler
    vertical: AxisResampler

    @classmethod
    def sample(cls, size: tuple[int, int], max_shift: float, generator: np.random.Generator) -> Self:
        angle = generator.uniform(*_ANGLE_RANGE)
        factors = (math.cos(angle), math.sin(angle))[:: 1 if size[0] >= size[1] else -1]
        positions = (
            sample_positions(length, factor * max_shift, generator)
            for length, factor in zip(size, factors, strict=True)
        )
        return cls(*map(AxisResampler, positions))

    def get_source_box(self, tile: Box) -> Box:
        left, right = self.horizontal.get_source_range(tile.left, tile.right)
        top, bottom = self.vertical.get_source_range(tile.top, tile.bottom)
        return Box(left, top, right, bottom)

    def get_output_box(self, source: Box) -> Box:
        """The output pixels whose nearest source pixels are in `source`."""
        left, right = self.horizontal.nearest_indices.searchsorted(source[::2]).tolist()
        top, bottom = self.vertical.nearest_indices.searchsorted(source[1::2]).tolist()
        return Box(left, top, right, bottom)

    def resample_transposed(self, plane: Array, window: Box, tile: Box) -> Array:
        """The transposed `tile` of the output, from a float plane that covers `window` of the source.

        The caller transposes it back after rounding to 8 bits, which is cheaper.
        """
        rows = self.vertical.resample_rows(plane, window.top, tile.top, tile.bottom)
        return self.horizontal.resample_rows(rows.T, window.left, tile.left, tile.right)

    def resample_nearest(self, pixels: Array, window: Box, tile: Box) -> Array:
        rows, columns = tile.slices
        pixels = pixels.take(self.vertical.nearest_indices[rows] - window.top, 0)
        # Consecutive columns form a few long runs, which copy much faster than single pixels.
        indices = self.horizontal.nearest_indices[columns] - window.left
        runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
        return np.hstack([pixels[:, run[0] : run[-1] + 1] for run in runs])

    def suppress_ringing(self, resampled: Array, source: Array, window: Box, tile: Box) -> Array:
        """Clamp each pixel of `resampled` to the range of the 3 × 3 source pixels around its position."""
        kernel = np.ones((3, 3), np.uint8)
        low, high = (
            self.resample_nearest(morphology(source, kernel).reshape(source.shape), window, tile)
            for morphology in (cv2.erode, cv2.dilate)
        )
        result: Array = np.minimum(np.maximum(resampled, low), high)
        return result
