"""Convert any mode, bit depth and color profile to 8-bit sRGB."""

__lazy_modules__ = ["cv2"]

import io
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

from pixward.files.color_spaces import DISPLAY_P3, SRGB, ColorSpace
from pixward.files.errors import UnsupportedFormat
from pixward.files.palettes import expand_palette
from pixward.files.strips import iterate_strips

type Profile = ColorSpace | bytes  # bytes are an ICC profile

_LINEAR_MAX = 2**16 - 1  # the last index of the lookup table from linear light to sRGB
_PROBE_TOLERANCE = 2  # levels; Little CMS rounds more coarsely near black
_WHITE_IS_ZERO = 0


def convert_to_srgb(image: Image.Image, profile: Profile = SRGB) -> Image.Image:
    """Return the image in mode 1, L, LA, P, RGB or RGBA. It may modify and return `image` itself."""
    if image.mode == "LAB":
        lab, srgb = ImageCms.createProfile("LAB"), ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(lab, srgb, "LAB", "RGB").apply(image)
    if image.mode.startswith(("I", "F")):
        image = _reduce_deep_gray(image)
    elif image.mode == "P":
        image.apply_transparency()
        mode = "RGBA" if image.has_transparency_data else "RGB"
        palette = bytes(image.getpalette(mode) or [])
        colors = Image.frombytes(mode, (len(palette) // len(mode), 1), palette)
        image.putpalette(convert_to_srgb(colors, profile).tobytes(), mode)
        return image
    elif "transparency" in image.info or image.mode not in {"1", "L", "LA", "RGB", "RGBA", "CMYK"}:
        image = expand_palette(image)

    if image.mode == "1":
        return image
    profile = _simplify_profile(profile)
    if isinstance(profile, bytes):
        image = _apply_icc_profile(image, profile)
    elif profile != SRGB and image.mode != "CMYK":
        convert_strip = _build_converter(profile, 8)
        for rows in iterate_strips(*image.size):
            box = 0, rows.start, image.width, rows.stop
            image.paste(_to_image(convert_strip(np.atleast_3d(image.crop(box)))), box)
    return image.convert("RGB") if image.mode == "CMYK" else image


def convert_samples(samples: NDArray[Any], profile: Profile = SRGB, bit_depth: int = 0) -> Image.Image:
    """Convert an H × W or H × W × C array of unsigned gray or RGB samples, with optional alpha."""
    profile, samples = _simplify_profile(profile), np.atleast_3d(samples)
    color_space = SRGB if isinstance(profile, bytes) else profile
    if color_space != SRGB or samples.dtype != np.uint8:
        convert_strip = _build_converter(color_space, bit_depth or 8 * samples.itemsize)
        source, samples = samples, np.empty(samples.shape, np.uint8)
        for rows in iterate_strips(source.shape[1], source.shape[0]):
            samples[rows] = convert_strip(source[rows])
    image = _to_image(samples)
    return _apply_icc_profile(image, profile) if isinstance(profile, bytes) else image


def _to_image(samples: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(samples[..., 0] if samples.shape[-1] == 1 else samples)


@lru_cache(maxsize=4)
def _build_converter(color_space: ColorSpace, bit_depth: int) -> Callable[[NDArray[Any]], NDArray[np.uint8]]:
    """Return a function from H × W × C samples to 8-bit sRGB samples."""
    signal = np.linspace(0, 1, 2**bit_depth)
    to_uint8, to_linear = np.rint(255 * signal).astype(np.uint8), color_space.linearize(signal).astype("f4")
    to_srgb, to_linear_uint16 = _encode_srgb(to_linear), _quantize_linear(to_linear)

    def convert_colors(colors: NDArray[Any]) -> NDArray[Any]:
        if color_space.is_hdr:
            return _encode_srgb(color_space.convert_hdr(to_linear.take(colors)))
        if color_space.matrix is None or colors.shape[2] == 1:
            return np.asarray(to_srgb.take(colors))
        linear = cv2.LUT(colors, to_linear_uint16) if bit_depth == 8 else to_linear_uint16.take(colors)
        return np.asarray(cv2.LUT(cv2.transform(linear, color_space.matrix), _get_srgb_table()))

    def convert_strip(samples: NDArray[Any]) -> NDArray[np.uint8]:
        if samples.shape[2] in {1, 3}:
            return convert_colors(samples)
        return np.dstack([convert_colors(samples[..., :-1]), to_uint8.take(samples[..., -1])])

    return convert_strip


def _quantize_linear(linear: NDArray[np.floating]) -> NDArray[np.uint16]:
    return np.asarray(linear.clip(0, 1) * _LINEAR_MAX + 0.5, np.uint16)


def _encode_srgb(linear: NDArray[np.floating]) -> NDArray[np.uint8]:
    return _get_srgb_table().take(_quantize_linear(linear))


@cache
def _get_srgb_table() -> NDArray[np.uint8]:
    thresholds = SRGB.linearize(np.arange(0.5, 255) / 255) * _LINEAR_MAX
    return np.searchsorted(thresholds, np.arange(_LINEAR_MAX + 1)).astype(np.uint8)


def _reduce_deep_gray(image: Image.Image) -> Image.Image:
    """Scale mode I;16 or F to L. Pillow's own conversion clips."""
    samples, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode == "I" or (image.mode == "F" and not 0 <= samples.min() <= samples.max() <= 1):
        raise UnsupportedFormat(
            "Samples are signed, 32-bit or outside [0, 1], so black and white are undefined. "
            "Export the image with 8 or 16 unsigned bits."
        )
    if image.mode == "F":
        gray = Image.fromarray(np.rint(255 * samples).astype(np.uint8))
    else:
        gray = convert_samples(samples, bit_depth=tags.get(BITSPERSAMPLE, (16,))[0])
    return gray.point(range(255, -1, -1)) if tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO else gray


def _apply_icc_profile(image: Image.Image, profile: bytes) -> Image.Image:
    is_gray = image.mode in {"L", "LA"}
    transform = _build_transform(profile, "L" if is_gray else image.mode)
    if transform is None:
        return image
    if is_gray:
        identity = bytes(range(256))
        curve = transform.apply(Image.frombytes("L", (256, 1), identity)).convert("L").tobytes()
        return image.point(list(curve + identity if image.mode == "LA" else curve))
    if image.mode == "CMYK" or image.readonly:
        return transform.apply(image)
    return transform.apply_in_place(image)


@lru_cache(maxsize=4)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None for a profile that is corrupt or made for another mode, which browsers ignore too."""
    output_mode = "RGBA" if mode == "RGBA" else "RGB"
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, output_mode)
    except ImageCms.PyCMSError:
        return None


@lru_cache(maxsize=4)
def _simplify_profile(profile: Profile) -> Profile:
    """Replace an ICC profile by the common color space that it describes, which converts much faster."""
    if not isinstance(profile, bytes) or not (transform := _build_transform(profile, "RGB")):
        return profile
    probe = np.random.default_rng(0).integers(256, size=(1, 1024, 3), dtype=np.uint8)
    expected = np.asarray(transform.apply(Image.fromarray(probe)), int)
    for candidate in (SRGB, DISPLAY_P3):
        if abs(_build_converter(candidate, 8)(probe) - expected).max() <= _PROBE_TOLERANCE:
            return candidate
    return profile
