"""Sanitize 1-bit images, whose payloads are pixels flipped along edges to set the parity of blocks."""

import cv2
import numpy as np
from PIL import Image

from pixward.sanitization.arrays import Array, map_tiles

_DENSITY_WINDOW = (15, 15)
_MAX_TRANSITION_DENSITY = 0.3  # above it, as in a halftone, every pixel is content
# Matches a pixel on a horizontal edge: two white rows above it and two black rows below it.
_EDGE_KERNEL = np.array([[1] * 3, [1] * 3, [0] * 3, [-1] * 3, [-1] * 3], np.int8)
_MAX_TRANSLATION = 3
_MIN_LOSSY_SIZE = 200  # a smaller image can be a QR code with 1-pixel modules, which needs every line


def sanitize_bilevel(
    frame: Image.Image, max_shift: float, generator: np.random.Generator
) -> tuple[Image.Image, float]:
    """Resample the edges, then translate the content by 1 to 3 pixels along each axis, within `max_shift`.

    Returns the new frame, and its mean squared error before the translation.
    """
    resampled = map_tiles(
        lambda pixels: _resample_edges(pixels, generator), frame.convert("L"), _DENSITY_WINDOW[0]
    )
    pixels = np.asarray(resampled) > 0
    squared_error = 255**2 * np.count_nonzero(pixels != np.asarray(frame)) / pixels.size
    if max_shift >= 1:
        for axis in (0, 1):
            shift = int(generator.integers(1, min(int(max_shift), _MAX_TRANSLATION) + 1))
            pixels = pixels.take(_select_lines(pixels.swapaxes(0, axis), shift, generator), axis)
    return Image.fromarray(pixels), float(squared_error)


def _resample_edges(pixels: Array, generator: np.random.Generator) -> Array:
    """Give each pixel on an edge the value of a random one of its two neighbors along that edge.

    That removes bumps and notches of one pixel, and moves the steps of a slanted edge at random, which
    is invisible and costs no bytes.
    """
    result = pixels[..., 0].copy()
    density = cv2.blur(cv2.absdiff(result, np.roll(result, 1, 1)), _DENSITY_WINDOW)
    is_coarse = cv2.dilate(density, np.ones(_DENSITY_WINDOW, np.uint8)) <= 255 * _MAX_TRANSITION_DENSITY
    for kernel, step in ((_EDGE_KERNEL, 1), (_EDGE_KERNEL.T, result.shape[1])):
        matches = np.maximum(
            *(cv2.morphologyEx(result, cv2.MORPH_HITMISS, sign * kernel) for sign in (1, -1))
        )
        matches[:2] = matches[-2:] = matches[:, :2] = matches[:, -2:] = 0
        indices = np.flatnonzero((matches > 0) & is_coarse)
        result.put(indices, result.take(indices + generator.choice([-step, step], len(indices))))
    return result


def _select_lines(lines: Array, shift: int, generator: np.random.Generator) -> Array:
    """Line indices that drop `shift` lines near one end and repeat as many near the other.

    The lines that differ least from their neighbors are chosen, which are usually those of a margin.
    """
    indices = np.arange(len(lines))[:: generator.choice([-1, 1])]
    repeat_counts = np.ones(len(lines), np.intp)
    for candidates, count in ((indices[: len(lines) // 8], 0), (indices[::-1][: len(lines) // 8], 2)):
        differences = (lines[candidates[1:]] != lines[candidates[:-1]]).sum(1)
        costs = differences[1:] + differences[:-1]
        cheapest = np.argsort(costs, stable=True)[:shift]
        if costs[cheapest].any() and min(lines.shape) < _MIN_LOSSY_SIZE:
            return np.arange(len(lines))
        repeat_counts[candidates[1 + cheapest]] = count
    return np.arange(len(lines)).repeat(repeat_counts)
