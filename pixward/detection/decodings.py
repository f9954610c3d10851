"""The decodings of a file: the different images that ordinary loaders produce from the same bytes.

An attacker can show a benign image to one loader and an adversarial one to another, so a guard scores all.
"""

__lazy_modules__ = ["pillow_heif"]

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pillow_heif
from PIL import ExifTags, Image
from torch import Tensor

from pixward.classifiers.preprocessing import Preprocessor
from pixward.errors import Refused
from pixward.files.decode import normalize_orientation_and_color, open_source, translate_decoder_errors
from pixward.files.errors import CorruptFile
from pixward.files.limits import DEFAULT_LIMITS, FrameCounter, Limits
from pixward.files.metadata import orient_image
from pixward.files.palettes import expand_palette

_DEFAULT_NAME = "default"
_APPLIED_ORIENTATION = "applied_orientation"
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # each of the others is its own inverse
_ROUNDING_TOLERANCE = 2.5 / 255  # between two decoders
_MAX_FRAME_COUNT = 17  # of a longer file, this many are scored: evenly spaced, from the first to the last


@dataclass(frozen=True)
class Decoding:
    """One distinct model input from a file.

    A variant shows the same content as the first decoding, or another moment of an animation. It counts
    only if it changes the predicted class: otherwise it gives an attacker nothing, and costs false positives.
    """

    name: str
    pixels: Tensor  # C × H × W
    is_variant: bool = False


type Decodings = list[Decoding]  # the first is `Guard.preprocess(Image.open(file))`
type _Candidate = tuple[str, Image.Image, bool]  # a `Decoding` before preprocessing


def list_decodings(data: bytes, preprocessor: Preprocessor, limits: Limits = DEFAULT_LIMITS) -> Decodings:
    """Return the distinct decodings of a file. An ordinary still image has one. Raises `Refused`."""
    decodings: Decodings = []
    errors: list[Refused] = []
    for name, image, is_variant in chain.from_iterable(
        map(_iterate_composites, _iterate_candidates(data, limits))
    ):
        try:
            pixels = preprocessor.apply_transform(image)
        except Refused as error:  # the classifier cannot receive this decoding either
            errors.append(error)
            continue
        _add_decoding(decodings, Decoding(name, pixels, is_variant))
    decodings.sort(key=lambda decoding: decoding.is_variant)
    if not decodings or decodings[0].is_variant:
        raise errors[0]
    return decodings


def _add_decoding(decodings: Decodings, decoding: Decoding) -> None:
    """Duplicates are merged, and a decoding that differs from the first only by rounding is a variant."""
    if (
        decodings
        and not decodings[0].is_variant
        and decoding.pixels.allclose(decodings[0].pixels, 0, _ROUNDING_TOLERANCE)
    ):
        decoding = replace(decoding, is_variant=True)
    index = next(
        (index for index, other in enumerate(decodings) if other.pixels.equal(decoding.pixels)), None
    )
    if index is None:
        decodings.append(decoding)
    elif decodings[index].is_variant and not decoding.is_variant:
        decodings[index] = decoding


def _iterate_candidates(data: bytes, limits: Limits) -> Iterator[_Candidate]:
    source, counter = open_source(data, limits), FrameCounter(limits)
    if image := _open_with_pillow(data, source.format, counter):
        with translate_decoder_errors(source.format):
            yield from _iterate_first_frame_candidates(image)
        if source.format == "JPEG":  # both decoders are libjpeg, and further images are gain or depth maps
            return
        if source.format != "HEIF":  # likewise, loaders return only the primary image
            with suppress(CorruptFile), translate_decoder_errors(source.format):
                yield from _iterate_stored_frames(image, counter)
    indices = _select_frame_indices(source.frame_count)
    for index, frame in enumerate(source.frames):
        if index in indices:
            name = f"frame {index}" if image or index else _DEFAULT_NAME
            yield name, expand_palette(frame.image), 0 < index < source.frame_count - 1


def _open_with_pillow(data: bytes, format: str, counter: FrameCounter) -> Image.Image | None:
    """The loaded first frame, or None for the few files that browsers display and Pillow cannot decode."""
    with suppress(CorruptFile), translate_decoder_errors(format):
        file = io.BytesIO(data)
        image = pillow_heif.HeifImageFile(file) if format == "HEIF" else Image.open(file, formats=[format])
        counter.add_frame(image.size)
        orientation = getattr(image, "tag_v2", {}).get(ExifTags.Base.Orientation, 1)
        image.load()  # applies a TIFF's orientation, and deletes the tag
        image.info[_APPLIED_ORIENTATION] = orientation
        return image
    return None


def _iterate_first_frame_candidates(image: Image.Image) -> Iterator[_Candidate]:
    default, stored = normalize_orientation_and_color(image), _convert_naively(image)
    yield _DEFAULT_NAME, default, False
    if stored.size != default.size or stored.tobytes() != default.tobytes():  # spares a second resize
        yield "without orientation and color profile", stored, True
    with suppress(SyntaxError, struct.error):  # malformed EXIF, which a loader cannot apply either
        if (orientation := image.getexif().get(ExifTags.Base.Orientation, 1)) in range(2, 9):
            yield "without color profile", orient_image(stored, orientation), True
    if (applied := image.info[_APPLIED_ORIENTATION]) in range(2, 9):
        yield (
            "without orientation",
            orient_image(stored, _INVERSE_ORIENTATIONS.get(applied, applied)),
            True,
        )


def _iterate_stored_frames(image: Image.Image, counter: FrameCounter) -> Iterator[_Candidate]:
    """Pillow's later frames, which include those that are never displayed."""
    frame_count = getattr(image, "n_frames", 1)
    indices = _select_frame_indices(frame_count)
    for index in range(1, frame_count):
        image.seek(index)
        counter.add_frame(image.size)
        if index in indices:
            yield f"stored frame {index}", _convert_naively(image), True


def _convert_naively(image: Image.Image) -> Image.Image:
    """Pillow's own conversion to L, LA, RGB or RGBA, which ignores profiles and clips 16-bit samples."""
    image.load()
    return expand_palette(image)


def _select_frame_indices(frame_count: int) -> set[int]:
    return set(np.linspace(0, frame_count - 1, _MAX_FRAME_COUNT).round().astype(int).tolist())


def _iterate_composites(candidate: _Candidate) -> Iterator[_Candidate]:
    """Loaders drop the alpha channel, or composite the image over a background."""
    yield candidate
    name, image, is_variant = candidate
    if image.has_transparency_data and (rgba := image.convert("RGBA")).getchannel("A").getextrema() != (
        255,
        255,
    ):
        for color in ("white", "black"):
            yield (
                f"{name} on {color}",
                Image.alpha_composite(Image.new("RGBA", image.size, color), rgba),
                is_variant,
            )
