"""Decode the primary image of a HEIC file with libheif."""

__lazy_modules__ = ["pillow_heif"]

from collections.abc import Iterator

import numpy as np
import pillow_heif
from PIL import Image

from pixward.files import metadata
from pixward.files.boxes import find_box
from pixward.files.color import convert_samples
from pixward.files.decoders.heif_items import HeifItems, hide_metadata_items, read_profile
from pixward.files.errors import UnsupportedFormat
from pixward.files.limits import FrameCounter, Limits
from pixward.files.source import Frame, Source


def decode_heif(data: bytes, limits: Limits) -> Source:
    items, has_track = HeifItems(data), bool(find_box(memoryview(data), "moov"))
    if has_track and not items.types:
        raise UnsupportedFormat("File is a HEIF image sequence without a still image.")
    FrameCounter(limits).add_frame(*items.list_decoded_sizes())
    profile, dropped = read_profile(items.get_properties()), items.list_dropped(data)
    if has_track:
        dropped.add(metadata.SECONDARY_IMAGES)
    if isinstance(profile, bytes):
        dropped.add(metadata.ICC_PROFILE)

    def decode_frame() -> Frame:
        # libheif applies the clean aperture, rotation and mirroring. EXIF orientation is informative only.
        file = pillow_heif.open_heif(hide_metadata_items(data), convert_hdr_to_8bit=False)
        if file.info["bit_depth"] > 8:
            dropped.add(metadata.LOW_BITS)
        image = convert_samples(np.asarray(file), profile)
        if file.premultiplied_alpha:
            image = Image.frombytes(image.mode[:-1] + "a", image.size, image.tobytes()).convert(image.mode)
        return Frame(image)

    def iterate_frames() -> Iterator[Frame]:
        yield decode_frame()

    return Source("HEIF", iterate_frames(), dropped, is_lossless=False, has_subsampled_chroma=True)
