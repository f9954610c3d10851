"""Cancel offsets that are constant over the blocks of a regular grid.

The warp cannot move a large block off itself, and the block's offset is far below the photo's own detail at
that scale. The steps at its edges, however, can be measured precisely, and they determine the offset.
They are measured in YCoCg, because chroma has far less detail than any RGB channel.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from PIL import Image

from pixward.sanitization.arrays import Array, Box, to_array
from pixward.sanitization.planes import to_planes, to_rgb_planes

_BLOCK_SIZES = range(8, 65)  # the warp and the shrinkage handle smaller blocks
_MIN_EDGE_COUNT = 5  # along each axis
_PROFILE_LENGTH, _STRIP_COUNT, _STRIP_WIDTH = 1024, 16, 8
_PROFILE_CLIP = 5  # in levels, so that the photo's own edges count little
_MIN_EXCESS = 0.3  # in levels, of the steps at block edges over the others
# JPEG leaves steps of its own: by block size, the excess in Y, Co and Cg that it can explain.
_JPEG_EXCESS = {8: (np.inf, 1.4, 1.05), 16: (0, 0.9, 0.9)}
_MIN_SIGNIFICANCE = 2.5  # in standard errors, along each axis
_MAX_STEP = 16  # in levels: a larger step is content
_CONSISTENCY_RANGE = (0.45, 0.6)  # in which a channel's offsets fade in
_ITERATION_COUNT = 40
_OFFSET_PRIOR = 0.02  # the weight that pulls each offset to 0


@dataclass(frozen=True)
class BlockOffsets:
    block_size: int
    offsets: Array  # rows × columns × C, in integer levels

    @classmethod
    def estimate(cls, frame: Image.Image) -> Self | None:
        """None unless `frame` has a grid that starts at its top left corner."""
        block_size = _find_block_size(frame)
        if block_size is None:
            return None
        steps = [_measure_steps(frame, axis, block_size) for axis in (0, 1)]
        offsets = _integrate_steps(steps)
        offsets *= np.interp(_score_consistency(steps, offsets), _CONSISTENCY_RANGE, (0, 1))
        if not offsets.any():
            return None
        offsets = np.dstack(to_rgb_planes(list(np.moveaxis(offsets, 2, 0))))
        alpha_count = len(frame.getbands()) - offsets.shape[2]
        return cls(block_size, np.pad(offsets, [(0, 0), (0, 0), (0, alpha_count)]).round().astype(np.int16))

    def subtract_from(self, pixels: Array, box: Box) -> Array:
        """`pixels` covers `box` of the frame."""
        rows, columns = (np.arange(axis.start, axis.stop) // self.block_size for axis in box.slices)
        offsets = self.offsets.take(columns, 1).take(rows, 0)
        result: Array = (pixels - offsets).clip(0, 255).astype(np.uint8)
        return result


def _find_block_size(frame: Image.Image) -> int | None:
    """The period whose lines have larger steps than those of any finer grid, such as JPEG's."""
    length = min(*frame.size, _PROFILE_LENGTH)
    if length < _BLOCK_SIZES[0] * (_MIN_EDGE_COUNT + 1):
        return None
    profiles = np.array([_compute_step_profile(frame, axis, length) for axis in (0, 1)])
    edge_weights, control_weights, control_starts = _create_grid_weights(length)
    # Indexed by image axis, block size and channel.
    baselines = np.maximum.reduceat(control_weights @ profiles, control_starts, axis=1)
    excess = edge_weights @ profiles - baselines
    standard_errors = profiles.std(1, keepdims=True) * np.linalg.norm(edge_weights, axis=1, keepdims=True)
    scores = excess.mean(0) * (excess > _MIN_SIGNIFICANCE * standard_errors).all(0)
    for size, size_scores in zip(_BLOCK_SIZES, scores, strict=False):
        if size in _JPEG_EXCESS:
            size_scores *= size_scores > _JPEG_EXCESS[size][: len(size_scores)]
    index, channel = np.unravel_index(scores.argmax(), scores.shape)
    # The seams of a collage raise the mean from a few lines. A payload raises most of them.
    median_excess = np.median(
        profiles[:, edge_weights[index] > 0, channel] - baselines[:, index, channel, None]
    )
    return _BLOCK_SIZES[index] if min(scores.max(), median_excess) > _MIN_EXCESS else None


@lru_cache(16)
def _create_grid_weights(length: int) -> tuple[Array, Array, Array]:
    """Matrices that average a profile over each block size's edges, and over the rest of each finer grid.

    The last array has the first row of the second matrix for each block size.
    """
    sizes = np.array([size for size in _BLOCK_SIZES if size * (_MIN_EDGE_COUNT + 1) <= length])
    divisors = np.arange(1, sizes[-1] + 1)
    is_multiple = np.arange(2, length - 1) % divisors[:, None] == 0
    size_indices, divisor_indices = np.nonzero((sizes[:, None] % divisors == 0) & (divisors < sizes[:, None]))
    edges = is_multiple[sizes - 1]
    controls = is_multiple[divisor_indices] & ~edges[size_indices]
    edge_weights, control_weights = (
        mask / mask.sum(1, np.float32, keepdims=True) for mask in (edges, controls)
    )
    return edge_weights, control_weights, np.searchsorted(size_indices, np.arange(len(sizes)))


def _compute_step_profile(frame: Image.Image, axis: int, length: int) -> Array:
    """For rows (axis 0) or columns 2 to `length` − 2 and each channel, the mean size of the step into it."""
    strip, (x, y) = (
        (Box(0, 0, _STRIP_WIDTH, length), (1, 0)) if axis == 0 else (Box(0, 0, length, _STRIP_WIDTH), (0, 1))
    )
    total_width = _STRIP_COUNT * _STRIP_WIDTH
    strips = Image.new(frame.mode, (total_width, length) if axis == 0 else (length, total_width))
    starts = np.linspace(0, frame.size[axis] - _STRIP_WIDTH, _STRIP_COUNT, dtype=int).tolist()
    for offset, start in zip(range(0, total_width, _STRIP_WIDTH), starts, strict=True):
        strips.paste(frame.crop(strip.translate(x * start, y * start)), (x * offset, y * offset))
    pixels = to_array(strips.transpose(Image.Transpose.TRANSPOSE) if axis == 0 else strips)
    lines = pixels.reshape(_STRIP_COUNT, _STRIP_WIDTH, length, -1).sum(1, np.uint16)
    steps = np.diff(np.dstack(to_planes(lines)), 3, axis=1) / (2 * _STRIP_WIDTH)
    result: Array = np.minimum(abs(steps), _PROFILE_CLIP).mean(0)
    return result


def _measure_steps(frame: Image.Image, axis: int, block_size: int) -> tuple[Array, Array]:
    """The step into each block from the previous one along `axis`, and the weight of that measurement."""
    length, breadth = frame.size[1 - axis], frame.size[axis]
    shape = -(-length // block_size), -(-breadth // block_size), 3 if frame.mode.startswith("RGB") else 1
    steps, weights = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for index, edge in enumerate(range(block_size, length - 1, block_size), 1):
        box = Box(0, edge - 2, breadth, edge + 2) if axis == 0 else Box(edge - 2, 0, edge + 2, breadth)
        before, across, after = np.diff(
            np.dstack(to_planes(to_array(frame.crop(box)))).swapaxes(0, axis), axis=0
        )
        # The slopes on both sides predict the photo's own part of the step, and its uncertainty.
        samples, reliability = across - (before + after) / 2, 1 / (1 + before**2 + after**2)
        reliability *= abs(samples) <= _MAX_STEP
        starts = range(0, breadth, block_size)
        total = np.add.reduceat(reliability, starts)
        steps[index] = np.add.reduceat(reliability * samples, starts) / total.clip(1e-6)
        weights[index] = total / (total + 1)
    return steps.swapaxes(0, axis), weights.swapaxes(0, axis)


def _integrate_steps(measurements: list[tuple[Array, Array]]) -> Array:
    """The offsets that fit the steps along both axes best, by Jacobi iteration of weighted least squares."""
    offsets = np.zeros_like(measurements[0][0])
    total_weights = _OFFSET_PRIOR + sum(
        weights + np.roll(weights, -1, axis) for axis, (_, weights) in enumerate(measurements)
    )
    for _ in range(_ITERATION_COUNT):
        gradient = _OFFSET_PRIOR * offsets
        for axis, (steps, weights) in enumerate(measurements):
            residuals = weights * (offsets - np.roll(offsets, 1, axis) - steps)
            gradient += residuals - np.roll(residuals, -1, axis)
        offsets -= 0.8 * gradient / total_weights  # damped, or the checkerboard mode would oscillate
    return offsets


def _score_consistency(measurements: list[tuple[Array, Array]], offsets: Array) -> Array:
    """For each channel, 1 if the offsets explain the steps, and 0 for noise, of which they fit half."""
    residual = total = np.zeros(offsets.shape[2])
    for axis, (steps, weights) in enumerate(measurements):
        residual = residual + (weights * (offsets - np.roll(offsets, 1, axis) - steps) ** 2).sum((0, 1))
        total = total + (weights * steps**2).sum((0, 1))
    return 1 - 2 * residual / total.clip(1e-6)
