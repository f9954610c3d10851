"""Sanitize the frames of one file."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageChops, ImageStat

from pixward.sanitization.alpha import ALPHA_MARGIN, sanitize_alpha
from pixward.sanitization.arrays import Box, compute_distance, iterate_tiles, map_tiles, to_array, to_image
from pixward.sanitization.bilevel import sanitize_bilevel
from pixward.sanitization.flat_colors import FlatColors
from pixward.sanitization.graphics import GRAPHIC_MARGIN, sanitize_graphic
from pixward.sanitization.palette import apply_palette, derive_palette
from pixward.sanitization.photos import PhotoSanitizer
from pixward.sanitization.regions import find_photo_boxes, subsample_frame
from pixward.sanitization.settings import Strength, get_settings
from pixward.sanitization.warp import Warp, get_max_shift

_MIN_WARP_SHIFT = 2.8  # a smaller warp leaves too many pixels in place to replace the dither
_MIN_WIDTH = 32  # narrower frames are transposed, as every kernel has a fixed cost for each row
_MAX_PSNR = 100.0


@dataclass(frozen=True)
class _SanitizedFrame:
    source: Image.Image
    result: Image.Image


class FrameSanitizer:
    """Call it with each frame of one file, in order. All frames share one random seed.

    Args:
        strength: "light", "standard" or "strong".
        keep_geometry: Move no pixel, as "light" never does.
        is_animated: Keep the previous frame in memory, so that its unchanged pixels stay unchanged.
        seed: For tests and benchmarks. By default it comes from the operating system.

    Attributes:
        psnr: Of the first frame, in dB, with the geometric change left out. Identical frames score 100.
        warps: For each photo box of the latest frame, its warp, or None if it has none.
    """

    def __init__(
        self,
        strength: Strength,
        keep_geometry: bool = False,
        *,
        is_animated: bool = False,
        seed: int | None = None,
    ) -> None:
        self.settings = get_settings(strength)
        self.keep_geometry = keep_geometry or not self.settings.warp
        self.is_animated = is_animated
        self.seed = np.random.SeedSequence(seed)
        self.psnr = math.nan
        self.warps: dict[Box, Warp | None] = {}
        self._previous: _SanitizedFrame | None = None

    def __call__(self, frame: Image.Image) -> Image.Image:
        """A new image with the size and mode of `frame`, which is 1, L, LA, P, RGB or RGBA."""
        if frame.width < min(frame.height, _MIN_WIDTH):
            return self(frame.transpose(Image.Transpose.TRANSPOSE)).transpose(Image.Transpose.TRANSPOSE)
        max_shift = 0 if self.keep_geometry else get_max_shift(frame.size)
        if frame.mode == "1":
            result, squared_error = sanitize_bilevel(
                frame, max_shift / math.sqrt(2), np.random.default_rng(self.seed)
            )
        else:
            result, squared_error = self._sanitize_colors(frame, max_shift)
        if math.isnan(self.psnr):
            self.psnr = min(_MAX_PSNR, 10 * math.log10(255**2 / max(squared_error, 1e-9)))
        return result

    def _sanitize_colors(self, frame: Image.Image, max_shift: float) -> tuple[Image.Image, float]:
        source = frame
        if frame.mode == "P":
            source = frame.convert("RGBA" if frame.has_transparency_data else "RGB")
        alpha_sanitized = map_tiles(sanitize_alpha, source, ALPHA_MARGIN) if "A" in source.mode else source
        samples = subsample_frame(alpha_sanitized)
        flat_colors = FlatColors.find(samples, self.settings.flat_tolerance)

        previous = self._previous
        if not previous or previous.source.size != frame.size:
            previous, self.warps = None, {}
        previous_boxes = [*self.warps]
        self.warps = {
            box: self.warps.get(box) or self._sample_warp(box, max_shift)
            for box in find_photo_boxes(alpha_sanitized, samples, flat_colors, previous_boxes)
        }
        result, squared_error = self._sanitize_regions(source, alpha_sanitized, flat_colors)
        if previous:
            self._restore_static_pixels(
                alpha_sanitized, result, previous, set(previous_boxes) ^ set(self.warps)
            )
        if frame.mode == "P":
            result = apply_palette(result, derive_palette(alpha_sanitized, flat_colors))
        if self.is_animated:
            self._previous = _SanitizedFrame(alpha_sanitized, result)
        return result, squared_error

    def _sample_warp(self, box: Box, max_shift: float) -> Warp | None:
        if max_shift < _MIN_WARP_SHIFT:
            return None
        return Warp.sample(box.size, max_shift, np.random.default_rng([*self.seed.generate_state(4), *box]))

    def _sanitize_regions(
        self, source: Image.Image, alpha_sanitized: Image.Image, flat_colors: FlatColors
    ) -> tuple[Image.Image, float]:
        """The sanitized frame, and its mean squared error from `source` before the warps."""
        photos = [
            PhotoSanitizer(
                alpha_sanitized, box, flat_colors, self.settings, warp, np.random.default_rng(self.seed)
            )
            for box, warp in self.warps.items()
        ]
        bounds, result = Box(0, 0, *source.size), Image.new(source.mode, source.size)
        error_sum = 0.0
        for tile in iterate_tiles(source.size):
            if any(box.contains(tile) for box in self.warps):
                continue
            window = tile.pad(GRAPHIC_MARGIN).intersection(bounds)
            pixels = sanitize_graphic(to_array(alpha_sanitized.crop(window)), flat_colors)
            image, original = to_image(pixels[tile.relative_to(window).slices]), source.crop(tile)
            result.paste(image, tile)
            if math.isnan(self.psnr):
                error_sum += _sum_squared_error(
                    original, image, [box.relative_to(tile) for box in self.warps]
                )
        for photo in photos:
            for tile, image, squared_error in photo.iterate_output():
                result.paste(image, tile)
                error_sum += squared_error * math.prod(tile.size)
        return result, error_sum / math.prod(source.size)

    def _restore_static_pixels(
        self, source: Image.Image, result: Image.Image, previous: _SanitizedFrame, changed_boxes: set[Box]
    ) -> None:
        """Copy the previous result where the source is unchanged, so that a background does not flicker."""
        pixels = to_array(source)
        previous_result = previous.result.convert(source.mode)
        is_changed = compute_distance(pixels, to_array(previous.source.convert(source.mode))) > 0
        # In a graphic, a change within the tolerance is a payload in the difference between frames.
        is_updated = is_changed & (
            compute_distance(pixels, to_array(previous_result)) > self.settings.flat_tolerance
        )
        for box, warp in self.warps.items():
            mask, bounds = is_changed[box.slices].astype(np.uint8), box.relative_to(box)
            if warp:
                mask = warp.resample_nearest(cv2.dilate(mask, np.ones((5, 5), np.uint8)), bounds, bounds)
            is_updated[box.slices] = mask
        for box in changed_boxes:
            is_updated[box.slices] = True
        result.paste(previous_result, mask=Image.fromarray(~is_updated))


def _sum_squared_error(first: Image.Image, second: Image.Image, excluded_boxes: list[Box]) -> float:
    """Summed over the pixels outside `excluded_boxes`, and averaged over premultiplied color channels."""
    if "A" in first.mode:
        first, second = (image.convert("RGBA").convert("RGBa") for image in (first, second))
    difference = ImageChops.difference(first, second)
    for box in excluded_boxes:
        difference.paste(0, box)
    return float(np.mean(ImageStat.Stat(difference).sum2[:3]))
