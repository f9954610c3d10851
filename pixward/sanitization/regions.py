"""Locate the photos in a frame. Everything outside their boxes is treated as a graphic."""

import cv2
import numpy as np
from PIL import Image

from pixward.sanitization.arrays import Array, Box, compute_distance, max_over_channels, pack_colors, to_array
from pixward.sanitization.flat_colors import FlatColors

_MAX_GRAPHIC_COLOR_COUNT = 16
_MIN_FLAT_COVERAGE = 0.25
_MIN_REPEATED_FRACTION = 0.6  # of the samples, which equal a neighbor: true of synthetic gradients
_GRADIENT_CURVATURE, _MIN_GRADIENT_FRACTION = 2, 0.85
_TEXTURE_WINDOW = (8, 8)  # in samples
# Second differences between samples: a payload in a flat area stays below the first limit, text exceeds both.
_TEXTURE_CURVATURE, _TEXT_CURVATURE = 8, 128
_MAX_FLAT_STEP, _MAX_DITHER_STEP = 4, 48  # the same two limits for differences between adjacent pixels
_BACKGROUND_COLOR_COUNT, _MAX_JPEG_NOISE = 3, 16
# Fractions of the samples in a window.
_MIN_TEXTURE_FRACTION, _MAX_REPEATED_IN_TEXTURE = 0.35, 0.4
_MAX_EDGE_FRACTION, _MIN_BACKGROUND_IN_TEXT = 0.3, 0.4
_LINES_PER_READ = 64
_MAX_BOX_COUNT = 40


def subsample_frame(frame: Image.Image, offset: int = 0) -> Array:
    """A grid of pixels that stands for `frame` in all statistics. `offset` moves it left."""
    stride = _get_stride(frame)
    width, height = frame.width // stride, frame.height // stride
    matrix = stride, 0, -offset, 0, stride, 0
    return to_array(frame.transform((width, height), Image.Transform.AFFINE, matrix))


def find_photo_boxes(
    frame: Image.Image, samples: Array, flat_colors: FlatColors, previous_boxes: list[Box]
) -> list[Box]:
    """Disjoint boxes, each bordered by uniform lines or by the frame, so that a warp inside leaves no seam.

    Those of `previous_boxes` that still hold a photo are kept, or an animation would jitter.
    """
    if frame.getcolors(_MAX_GRAPHIC_COLOR_COUNT):
        return []
    color_channels = slice(3 if frame.mode.startswith("RGB") else 1)
    samples = np.ascontiguousarray(samples[..., color_channels])
    is_repeated, curvature = _compute_repeated_mask(samples), _compute_curvature(samples)
    if (
        flat_colors.coverage < _MIN_FLAT_COVERAGE
        and is_repeated.mean() < _MIN_REPEATED_FRACTION
        and (curvature <= _GRADIENT_CURVATURE).mean() < _MIN_GRADIENT_FRACTION
    ):
        return [Box(0, 0, *frame.size)]
    steps = compute_distance(samples, subsample_frame(frame, offset=1)[..., color_channels])
    is_background = np.zeros(steps.shape, bool)
    for color in flat_colors.exact_colors[:_BACKGROUND_COLOR_COUNT, color_channels]:
        is_background |= compute_distance(samples, color[None, None]) <= _MAX_JPEG_NOISE
    stride, is_photo = _get_stride(frame), _compute_photo_mask(is_repeated, is_background, curvature, steps)
    seed_boxes = [box.upscale(stride) for box in _find_components(is_photo)]
    boxes = [box for box in previous_boxes if any(box.overlaps(seed_box) for seed_box in seed_boxes)]
    for seed_box in seed_boxes:
        if any(box.pad(stride * _TEXTURE_WINDOW[0]).contains(seed_box) for box in boxes):
            continue
        box = _grow_to_uniform_border(frame, seed_box, 2 * flat_colors.tolerance)
        while overlapping := [other for other in boxes if other.overlaps(box)]:
            boxes.remove(overlapping[0])
            box = _grow_to_uniform_border(frame, box.union(overlapping[0]), 2 * flat_colors.tolerance)
        boxes.append(box)
        if len(boxes) > _MAX_BOX_COUNT:  # each has a fixed cost, and a small one a weak warp
            return [Box(0, 0, *frame.size)]
    return boxes


def _get_stride(frame: Image.Image) -> int:
    pixel_count = frame.width * frame.height
    return min(1 if pixel_count <= 2**13 else 4 if pixel_count <= 2**22 else 8, *frame.size)


def _compute_repeated_mask(samples: Array) -> Array:
    """The mask of the samples that equal one of their four neighbors."""
    keys = pack_colors(samples)
    is_repeated = np.zeros(keys.shape, bool)
    for values, mask in ((keys, is_repeated), (keys.T, is_repeated.T)):
        is_equal = values[1:] == values[:-1]
        mask[1:] |= is_equal
        mask[:-1] |= is_equal
    return is_repeated


def _compute_curvature(samples: Array) -> Array:
    """The largest second difference between samples, along either axis and in any channel."""
    differences = [abs(cv2.Sobel(samples, cv2.CV_16S, *order, ksize=1)) for order in ((2, 0), (0, 2))]
    return max_over_channels(np.atleast_3d(np.maximum(*differences)))


def _compute_photo_mask(is_repeated: Array, is_background: Array, curvature: Array, steps: Array) -> Array:
    """The mask of the samples with continuous tone or dither around them.

    `steps` has the difference of each sample from the pixel next to it.
    """
    is_edge = (steps > _MAX_DITHER_STEP) | (curvature > _TEXT_CURVATURE)
    masks = is_repeated, is_background, is_edge, curvature > _TEXTURE_CURVATURE, steps > _MAX_FLAT_STEP
    repeated, background, edges, texture, dither = (
        cv2.blur(mask.astype(np.float32), _TEXTURE_WINDOW) for mask in masks
    )
    is_textured = (repeated < _MAX_REPEATED_IN_TEXTURE) & (texture - edges > _MIN_TEXTURE_FRACTION)
    # JPEG noise around text looks like texture, but has edges and stays near the background color.
    is_text = (edges > _MAX_EDGE_FRACTION) | ((edges > 0) & (background > _MIN_BACKGROUND_IN_TEXT))
    result: Array = (is_textured | (dither - edges > _MIN_TEXTURE_FRACTION)) & ~is_text
    return result


def _find_components(is_photo: Array) -> list[Box]:
    """The bounding boxes of the connected components, the largest first."""
    core = cv2.erode(is_photo.view(np.uint8), np.ones((3, 3), np.uint8))
    statistics = cv2.connectedComponentsWithStats(core)[2][1:].tolist()
    statistics.sort(key=lambda row: -row[cv2.CC_STAT_AREA])
    return [Box(left, top, left + width, top + height) for left, top, width, height, _ in statistics]


def _grow_to_uniform_border(frame: Image.Image, box: Box, max_range: int) -> Box:
    """Move each edge outward until the line of pixels outside it varies by at most `max_range`."""
    edges, limits = list(box), (0, 0, *frame.size)
    side = stable_side_count = 0
    while stable_side_count < 4:
        direction, edge = (-1 if side < 2 else 1), edges[side]
        step = line_count = min(_LINES_PER_READ, abs(limits[side] - edge))
        if line_count:
            strip = edges.copy()
            strip[side], strip[(side + 2) % 4] = edge + direction * line_count, edge
            pixels = to_array(frame.crop(Box(*strip)))
            lines = np.ascontiguousarray(pixels.transpose((0, 2, 1) if side % 2 else (1, 2, 0)))
            is_uniform = np.ptp(lines, axis=2).max(1)[::direction] <= max_range
            step = int(is_uniform.argmax()) if is_uniform.any() else line_count
        edges[side] += direction * step
        stable_side_count = 0 if step else stable_side_count + 1
        side = (side + 1) % 4
    return Box(*edges)
