"""Sanitize graphics: no pixel moves, and none changes by more than the tolerance of the flat colors."""

import cv2
import numpy as np

from pixward.sanitization.arrays import Array, has_alpha, index_colors, max_over_channels
from pixward.sanitization.flat_colors import FlatColors

_GRADIENT_WINDOW = (11, 11)
GRAPHIC_MARGIN = _GRADIENT_WINDOW[0] // 2 + 1
_MAX_GRADIENT_RANGE = 4  # in a 3 × 3 window, as a multiple of the tolerance


def sanitize_graphic(pixels: Array, flat_colors: FlatColors) -> Array:
    """Snap flat areas to their color, smooth gradients, and drop the low bits of edge pixels."""
    tolerance = flat_colors.tolerance
    colors, indices = index_colors(pixels)
    snapped_colors, is_flat_color = flat_colors.snap_colors(colors)
    quantized_colors = np.where(is_flat_color[:, None], snapped_colors, drop_low_bits(colors, tolerance))
    result: Array = quantized_colors.take(indices, 0)
    if is_flat_color.all():
        return result

    local_range = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_smooth = max_over_channels(np.atleast_3d(local_range)) <= _MAX_GRADIENT_RANGE * tolerance
    gradient = np.nonzero(is_smooth & ~is_flat_color.take(indices))
    if len(gradient[0]):  # quantization would cause banding here
        smooth_mask = is_smooth.view(np.uint8)
        sums, counts = (
            np.atleast_3d(cv2.boxFilter(values, cv2.CV_16U, _GRADIENT_WINDOW, normalize=False))[gradient]
            for values in (cv2.copyTo(snapped_colors.take(indices, 0), smooth_mask), smooth_mask)
        )
        original = pixels[gradient].astype(np.int16)
        result[gradient] = ((sums + counts // 2) // counts).clip(original - tolerance, original + tolerance)
        if has_alpha(pixels):  # the window can reach across a hard edge of alpha
            np.copyto(result[..., -1], pixels[..., -1], where=pixels[..., -1] == 255)
    return result


def drop_low_bits(values: Array, tolerance: int) -> Array:
    """Round 8-bit `values` to multiples of twice the tolerance. 0 and 255 stay."""
    step = 2 * tolerance
    result: Array = ((values.astype(np.int16) + tolerance) // step * step).clip(max=255).astype(np.uint8)
    return result
