"""Remove what the alpha channel hides: its own fine patterns, and color that is not visible."""

import cv2
import numpy as np

from pixward.sanitization.arrays import Array

_PATTERN_WINDOW = (21, 21)
ALPHA_MARGIN = 32
_MIN_PATTERN_DENSITY = 0.2  # transitions per pixel along both axes; random 2-pixel cells have 0.25
_BLANK_RUN = np.ones((1, 17), np.uint8)  # text can be as dense, but has such runs between its lines
_PATTERN_STEP = 64  # the mean alpha of a high-contrast pattern is rounded to multiples of this
# Alpha near 0 and 255 is pinned to them. The ramps keep soft shadows free of a visible step.
_PINNED_LEVELS = np.interp(np.arange(256), (3, 20, 228, 251), (0, 20, 228, 255)).round().astype(np.uint8)
_MIN_FULL_PRECISION_ALPHA = 64


def sanitize_alpha(pixels: Array) -> Array:
    """`pixels` has straight alpha as its last channel."""
    pixels = pixels.copy()
    pixels[..., -1] = alpha = cv2.LUT(np.ascontiguousarray(pixels[..., -1]), _PINNED_LEVELS)
    if alpha.min() == 255:
        return pixels
    _average_fine_patterns(pixels, alpha)
    # The less visible a pixel is, the fewer bits of its color are kept, and none at alpha 0.
    alpha = np.ascontiguousarray(pixels[..., -1])
    is_low_alpha = (alpha > 0) & (alpha < _MIN_FULL_PRECISION_ALPHA)
    low_alpha_pixels = pixels[is_low_alpha]
    steps = 256 / 2 ** np.floor(np.log2(low_alpha_pixels[:, -1:], dtype=np.float32))
    low_alpha_pixels[:, :-1] = ((low_alpha_pixels[:, :-1] / steps).round() * steps).clip(max=255)
    pixels[is_low_alpha] = low_alpha_pixels
    return cv2.copyTo(pixels, alpha)


def _average_fine_patterns(pixels: Array, alpha: Array) -> None:
    """Replace the areas where alpha alternates along both axes with their mean, in place."""
    window = np.ones(_PATTERN_WINDOW, np.uint8)
    contrast = cv2.morphologyEx(alpha, cv2.MORPH_GRADIENT, window)
    steps = [cv2.absdiff(alpha, np.roll(alpha, 1, axis)) for axis in (0, 1)]
    variation = np.minimum(*(cv2.boxFilter(step, cv2.CV_32F, _PATTERN_WINDOW) for step in steps))
    is_near_blank_run = cv2.erode(cv2.dilate(steps[1], _BLANK_RUN), window) == 0
    is_pattern = (variation > np.float32(_MIN_PATTERN_DENSITY) * contrast) & ~is_near_blank_run
    if not is_pattern.any():
        return
    is_pattern = cv2.dilate(is_pattern.view(np.uint8), window) > 0
    # Averaging only alpha would move the pattern into the color, which transparent pixels do not have.
    weights = alpha[..., None].astype(np.float32)
    mean_alpha = np.atleast_3d(cv2.blur(weights, _PATTERN_WINDOW))[is_pattern]
    weighted_color = np.atleast_3d(cv2.blur(pixels[..., :-1] * weights, _PATTERN_WINDOW))[is_pattern]
    step = np.where(contrast[is_pattern, None] > 2 * _PATTERN_STEP, _PATTERN_STEP, 1)
    averaged = (
        np.hstack([weighted_color / mean_alpha.clip(1e-3), (mean_alpha / step).round() * step])
        .round()
        .clip(0, 255)
    )
    is_low_contrast = step[:, 0] == 1  # such a pattern hides no color
    averaged[is_low_contrast, :-1] = pixels[is_pattern][is_low_contrast, :-1]
    pixels[is_pattern] = averaged
