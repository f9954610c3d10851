"""What the sanitizer's benchmarks do to a file, and the geometry needed to evaluate the result."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from PIL import Image

from pixward import sanitize_file
from pixward.files.frames import FrameSanitizer
from pixward.sanitization.arrays import Array, Box
from pixward.sanitization.warp import AxisResampler, Warp

type Warps = dict[Box, Warp]


def load_pixels(path: Path) -> Array:
    return np.array(Image.open(path).convert("RGB"))


def save_pixels(pixels: Array, path: Path) -> Path:
    options = {".jpg": {"quality": 95, "subsampling": 0}, ".png": {"compress_level": 1}}
    Image.fromarray(pixels).save(path, **options.get(path.suffix, {}))
    return path


def list_photos(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if path.suffix in Image.registered_extensions())


def sanitize_and_record(source: Path, destination: Path, **options: object) -> Warps:
    """Call `sanitize_file`, and return the warps that it applied."""
    with mock.patch.object(
        FrameSanitizer, "__call__", autospec=True, side_effect=FrameSanitizer.__call__
    ) as spy:
        sanitize_file(source, destination, **options)
    return {box: warp for box, warp in spy.call_args.args[0].warps.items() if warp}


def apply_warps(pixels: Array, warps: Warps) -> Array:
    result = pixels.copy()
    for box, warp in warps.items():
        bounds, planes = box.relative_to(box), cv2.split(pixels[box.slices].astype(np.float32))
        warped = np.dstack([warp.resample_transposed(plane, bounds, bounds).T for plane in planes])
        result[box.slices] = warped.round().clip(0, 255)
    return result


def invert_warp(warp: Warp) -> Warp:
    def invert_axis(positions: Array) -> AxisResampler:
        indices = np.arange(len(positions))
        return AxisResampler(np.interp(indices, positions, indices))

    return Warp(invert_axis(warp.horizontal.positions), invert_axis(warp.vertical.positions))


def sanitize_and_unwarp(source: Path, destination: Path) -> Warps:
    """The best case for a receiver who estimates the warp: it is given the exact one."""
    warps = sanitize_and_record(source, destination)
    inverses = {box: invert_warp(warp) for box, warp in warps.items()}
    save_pixels(apply_warps(load_pixels(destination), inverses), destination)
    return {}


def recompress_jpeg(quality: int, source: Path, destination: Path) -> Warps:
    """Through JPEG, and back to the file's own format."""
    Image.open(source).convert("RGB").save(destination, "JPEG", quality=quality)
    if destination.suffix != ".jpg":
        save_pixels(load_pixels(destination), destination)
    return {}


TREATMENTS: dict[str, Callable[[Path, Path], Warps]] = {
    "light": partial(sanitize_and_record, strength="light"),
    "standard": sanitize_and_record,
    "strong": partial(sanitize_and_record, strength="strong"),
    "keep-geometry": partial(sanitize_and_record, keep_geometry=True),
    "unwarped": sanitize_and_unwarp,
    "jpeg75": partial(recompress_jpeg, 75),
    "jpeg25": partial(recompress_jpeg, 25),
}
