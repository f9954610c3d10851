"""Sanitize a photo: subtract the estimated payload, add a random drift, and warp the result."""

from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

from pixward.sanitization.arrays import (
    TILE_ALIGNMENT,
    Array,
    Box,
    has_alpha,
    iterate_tiles,
    to_array,
    to_image,
)
from pixward.sanitization.blocks import BlockOffsets
from pixward.sanitization.flat_colors import FlatColors
from pixward.sanitization.planes import to_pixels, to_planes, to_rgb_planes
from pixward.sanitization.settings import StrengthSettings
from pixward.sanitization.shrinkage import BAND_COUNT, PayloadEstimator
from pixward.sanitization.warp import BLOCK_SIZE, Warp

# The fine bands are processed tile by tile, and the others on one downscaled copy of the whole photo.
_FINE_BANDS, _COARSE_BANDS = range(2), range(2, BAND_COUNT)
_COARSE_SCALE = 2 ** len(_FINE_BANDS)
_TILE_MARGIN = 8
_FLAT_MARGIN = 16  # around flat areas, for the text and edges next to them
_ERROR_ROW_STRIDE = 13
_ROUNDING_ERROR = 1 / 12
_DRIFT_CELL_COUNT = 3  # along the shorter side
_DRIFT_FADE_LEVELS = 24  # from black and white, which do not drift
_DRIFT_FADE_CHROMA = 20  # from gray, which stays gray
_CG_DRIFT_RATIO = 0.4  # a green or magenta cast is more visible than a warm or cool one
_FLAT_FADE_WINDOW = (9, 9)  # in coarse pixels
# Uniform noise of ±2 in Y randomizes two low bits, and ±0.5 in Co and Cg their differences between channels.
_DITHER_AMPLITUDES = (2, 0.5, 0.5)


class PhotoSanitizer:
    """Sanitizes the photo in `box` of `frame`. Without a `warp`, it adds dither instead."""

    def __init__(
        self,
        frame: Image.Image,
        box: Box,
        flat_colors: FlatColors,
        settings: StrengthSettings,
        warp: Warp | None,
        generator: np.random.Generator,
    ) -> None:
        self.frame, self.box, self.flat_colors = frame, box, flat_colors
        self.settings, self.warp, self.generator = settings, warp, generator
        self.bounds = Box(0, 0, *box.size)
        self.block_offsets = BlockOffsets.estimate(frame) if settings.cancel_blocks else None
        self.estimator = PayloadEstimator.sample(settings, warp is not None, generator)
        coarse_planes, self.coarse_flat_mask = self._build_coarse_planes()
        self.coarse_estimates = self.estimator.estimate_payload(coarse_planes, _COARSE_BANDS, [])
        self._add_drift(coarse_planes)

    def iterate_output(self) -> Iterator[tuple[Box, Image.Image, float]]:
        """Each tile's box in the frame, its pixels, and its mean squared error before the warp."""
        mode = self.frame.mode
        for tile in iterate_tiles(self.box.size, BLOCK_SIZE):
            window = self._get_window(self.warp.get_source_box(tile) if self.warp else tile)
            flat_box = self._find_flat_box(window)
            planes, squared_error = self._subtract_payload(window, flat_box)
            if self.warp:
                sharp_box = window if "A" in mode else flat_box
                pixels = _warp_planes(planes, self.warp, window, tile, sharp_box)
            else:
                pixels = to_pixels([plane[tile.relative_to(window).slices] for plane in planes])
            image = Image.frombytes(_get_premultiplied_mode(mode), tile.size, pixels)
            yield tile.translate(*self.box[:2]), image.convert(mode) if "A" in mode else image, squared_error

    def _subtract_payload(self, window: Box, flat_box: Box | None) -> tuple[list[Array], float]:
        """The planes of `window`, alpha included, and their mean squared error in RGB."""
        pixels = to_array(self._read_window(window))
        if flat_box:
            pixels, flat_slices = pixels.copy(), flat_box.relative_to(window).slices
            pixels[flat_slices], is_flat = self.flat_colors.flatten_exact_areas(pixels[flat_slices])
        planes = to_planes(pixels)
        coarse_slices = window.downscale(_COARSE_SCALE).slices
        estimates = self.estimator.estimate_payload(
            planes, _FINE_BANDS, [plane[coarse_slices] for plane in self.coarse_estimates]
        )
        for plane, estimate, amplitude in zip(planes, estimates, _DITHER_AMPLITUDES, strict=False):
            if not self.warp and plane.any():
                noise = np.frombuffer(self.generator.bytes(plane.size), np.int8).reshape(plane.shape)
                estimate += noise * np.float32(amplitude / 128)
            if flat_box:
                estimate[flat_slices] *= ~is_flat
            plane -= estimate
        if has_alpha(pixels):
            planes.append(pixels[..., -1].astype(np.float32))
        errors = to_rgb_planes([estimate[::_ERROR_ROW_STRIDE] for estimate in estimates])
        return planes, float(np.square(errors).mean()) + _ROUNDING_ERROR

    def _find_flat_box(self, window: Box) -> Box | None:
        """The part of `window` that has exactly flat areas, if any."""
        left, top, width, height = cv2.boundingRect(
            self.coarse_flat_mask[window.downscale(_COARSE_SCALE).slices]
        )
        box = Box(left, top, left + width, top + height).upscale(_COARSE_SCALE).translate(*window[:2])
        return box.pad(_FLAT_MARGIN).intersection(window) if width else None

    def _build_coarse_planes(self) -> tuple[list[Array], Array]:
        """The planes of the first coarse band, and the mask of the exactly flat areas at that scale."""
        width, height = self.bounds.downscale(_COARSE_SCALE).size
        planes = np.empty((3 if self.frame.mode.startswith("RGB") else 1, height, width), np.float32)
        flat_mask = np.zeros((height, width), np.uint8)
        for tile in iterate_tiles(self.box.size):
            window = self._get_window(tile)
            pixels = to_array(self._read_window(window).reduce(2))
            source = tile.relative_to(window).downscale(_COARSE_SCALE).slices
            destination = tile.downscale(_COARSE_SCALE).slices
            for plane, half in zip(planes, to_planes(pixels), strict=True):
                plane[destination] = cv2.pyrDown(half)[source]
            for color in self.flat_colors.exact_colors:
                mask = self.flat_colors.compute_absorbed_mask(pixels, color)
                flat_mask[destination] |= cv2.erode(mask, np.ones((3, 3), np.uint8))[::2, ::2][source]
        return list(planes), flat_mask

    def _add_drift(self, planes: list[Array]) -> None:
        """Offset the tone too slowly to be seen. This moves block means off a quantization lattice."""
        luma, *chromas = planes
        weights = [self.settings.luma_drift * (np.minimum(luma, 255 - luma) / _DRIFT_FADE_LEVELS).clip(0, 1)]
        if chromas:
            saturation = (cv2.magnitude(*chromas) / _DRIFT_FADE_CHROMA).clip(0, 1)
            weight = weights[0] * saturation * (self.settings.chroma_drift / self.settings.luma_drift)
            weights += [weight, weight * _CG_DRIFT_RATIO]
        cell_size = max(16, min(luma.shape) / _DRIFT_CELL_COUNT)
        grid_shape = [max(2, round(length / cell_size)) for length in luma.shape]
        # Fade out toward flat areas and toward the graphic around the photo, neither of which drifts.
        fixed_mask: Array = self.coarse_flat_mask.copy()
        borders = fixed_mask[:, 0], fixed_mask[0], fixed_mask[:, -1], fixed_mask[-1]
        for border, edge, limit in zip(borders, self.box, (0, 0, *self.frame.size), strict=True):
            border[:] |= 255 * (edge != limit)
        fixed_mask = cv2.blur(cv2.dilate(fixed_mask, np.ones(_FLAT_FADE_WINDOW, np.uint8)), _FLAT_FADE_WINDOW)
        fade = cv2.bitwise_not(fixed_mask) * np.float32(1 / 255)
        for estimate, weight in zip(self.coarse_estimates, weights, strict=True):
            # Evenly spaced offsets in random order: independent ones could all be near 0.
            offsets = np.linspace(-1, 1, grid_shape[0] * grid_shape[1], dtype=np.float32)
            grid = self.generator.permutation(offsets).reshape(grid_shape)
            estimate += weight * cv2.resize(grid, luma.shape[::-1], interpolation=cv2.INTER_CUBIC)
            estimate *= fade

    def _get_window(self, box: Box) -> Box:
        left, top, right, bottom = box.pad(_TILE_MARGIN)
        left, top, right, bottom = (
            edge - edge % TILE_ALIGNMENT for edge in (left, top, right + 3, bottom + 3)
        )
        return Box(left, top, right, bottom).intersection(self.bounds)

    def _read_window(self, window: Box) -> Image.Image:
        """Colors are premultiplied by alpha, which weights each pixel by its visibility."""
        box = window.translate(*self.box[:2])
        image = self.frame.crop(box)
        if self.block_offsets:
            image = to_image(self.block_offsets.subtract_from(to_array(image), box))
        return image.convert(_get_premultiplied_mode(image.mode)) if "A" in image.mode else image


def _get_premultiplied_mode(mode: str) -> str:
    return mode.replace("A", "a")


def _warp_planes(planes: list[Array], warp: Warp, window: Box, tile: Box, sharp_box: Box | None) -> Array:
    """The pixels of `tile`. Edges in `sharp_box` get no ringing, which is visible on a flat color."""
    pixels = to_pixels([warp.resample_transposed(plane, window, tile) for plane in planes], transpose=True)
    if sharp_box and (output_box := warp.get_output_box(sharp_box)).overlaps(tile):
        output_box = output_box.intersection(tile)
        source = to_pixels([plane[sharp_box.relative_to(window).slices] for plane in planes])
        region = pixels[output_box.relative_to(tile).slices]
        region[:] = warp.suppress_ringing(region, source, sharp_box, output_box)
    return pixels
