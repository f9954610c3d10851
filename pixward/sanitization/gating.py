"""Local energy of a float32 plane, and gains that follow it. Both are computed at half resolution."""

import cv2
import numpy as np

from pixward.sanitization.arrays import Array


def pool_product(first: Array, second: Array) -> Array:
    """The mean product over 2 × 2 blocks."""
    size = (first.shape[1] + 1) // 2, (first.shape[0] + 1) // 2
    return cv2.resize(first * second, size, interpolation=cv2.INTER_LINEAR)


def compute_energy(plane: Array) -> Array:
    return cv2.blur(pool_product(plane, plane), (3, 3))


def multiply_upsampled(plane: Array, factor: Array) -> Array:
    product: Array = cv2.resize(factor, plane.shape[::-1], interpolation=cv2.INTER_LINEAR)
    product *= plane
    return product


def select_weak_detail(detail: Array, energy: Array, threshold: float) -> Array:
    """`detail` where `energy` is below `threshold`, fading to 0 above it."""
    gain: Array = np.square(energy)
    gain += threshold**2 + 1e-9
    return multiply_upsampled(detail, np.divide(threshold**2, gain, gain))
