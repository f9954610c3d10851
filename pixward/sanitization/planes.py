"""Conversion between 8-bit pixels and float32 planes in the YCoCg color space."""

import cv2
import numpy as np

from pixward.sanitization.arrays import Array


def to_planes(pixels: Array) -> list[Array]:
    """The float32 planes Y or Y, Co, Cg. Alpha is left out."""
    if pixels.shape[2] < 3:
        return [pixels[..., 0].astype(np.float32)]
    red, green, blue = (plane.astype(np.float32) for plane in cv2.split(pixels)[:3])
    magenta = cv2.addWeighted(red, 0.5, blue, 0.5, 0, blue)
    red -= magenta
    luma = cv2.addWeighted(green, 0.5, magenta, 0.5, 0, magenta)
    green -= luma
    return [luma, red, green]


def to_pixels(planes: list[Array], transpose: bool = False) -> Array:
    """The inverse of `to_planes`, with rounding. A last plane of alpha is kept."""
    terms = [(plane, plane, 0) for plane in planes]
    if len(planes) >= 3:
        luma, orange, green = planes[:3]
        magenta = luma - green
        terms[:3] = (magenta, orange, 1), (luma, green, 1), (magenta, orange, -1)
    channels = [cv2.addWeighted(first, 1, second, sign, 0, dtype=cv2.CV_8U) for first, second, sign in terms]
    return np.atleast_3d(
        cv2.merge([cv2.transpose(channel) for channel in channels] if transpose else channels)
    )


def to_rgb_planes(planes: list[Array]) -> list[Array]:
    """Y, Co, Cg as R, G, B, without rounding. A single plane stays as it is."""
    if len(planes) == 1:
        return planes
    luma, orange, green = planes
    return [luma - green + orange, luma + green, luma - green - orange]
