"""Decode AVIF with libavif."""

__lazy_modules__ = ["imagecodecs"]

import math
import struct
from fractions import Fraction

import imagecodecs

# AvifImageFile ties libavif's size limit to a process-wide setting, and fails on corrupt EXIF.
from PIL import Image, _avif

from pixward.files import metadata
from pixward.files.boxes import EMPTY_BOX
from pixward.files.color import convert_samples, convert_to_srgb
from pixward.files.color_spaces import ColorSpace
from pixward.files.decoders import avif_tracks
from pixward.files.decoders.heif_items import HeifItems, Properties, hide_metadata_items, read_profile
from pixward.files.errors import CorruptFile
from pixward.files.limits import FrameCounter, Limits
from pixward.files.source import Frame, Source
from pixward.runtime.cpu import get_cpu_count

_HIGH_BIT_DEPTH_FLAG, _TWELVE_BIT_FLAG = 0x40, 0x20  # in the third byte of av1C


def decode_avif(data: bytes, limits: Limits) -> Source:
    items, counter = HeifItems(data), FrameCounter(limits)
    track, dropped = avif_tracks.find_color_track(data), items.list_dropped(data)
    if track:
        properties, size = avif_tracks.read_properties(track), avif_tracks.read_size(track)
        durations, max_coded_pixels = [], math.prod(size)
        for duration in avif_tracks.iterate_durations(track):
            counter.add_frame(size)
            durations.append(duration)
    else:
        counter.add_frame(*items.list_decoded_sizes())
        properties, durations = items.get_properties(), []
        max_coded_pixels = min(map(math.prod, items.list_coded_sizes(items.primary_id)))

    decoder = _avif.AvifDecoder(hide_metadata_items(data), "auto", get_cpu_count())
    size, frame_count, mode, _, _, orientation, _ = decoder.get_info()
    FrameCounter(limits).add_frame(size)  # in case libavif chose another item or track
    if frame_count != max(len(durations), 1):
        raise CorruptFile(f"AVIF track has {frame_count:,} frames but {len(durations):,} durations.")
    profile, bit_depth = read_profile(properties), _read_bit_depth(properties)
    if isinstance(profile, bytes):
        dropped.add(metadata.ICC_PROFILE)
    if bit_depth > 8:
        dropped.add(metadata.LOW_BITS)
    if crop_box := _read_crop_box(properties, size):
        dropped.add("pixels outside the crop")

    def decode_frame(index: int) -> Frame:
        try:  # libavif would otherwise decode a frame of any size, and scale it to the declared size.
            pixels = decoder.get_frame(index, max_coded_pixels)[0]
        except RuntimeError as error:
            raise CorruptFile(
                f"AVIF frame {index + 1} is truncated, corrupt, or larger than its declared size {size}."
            ) from error
        if not track and bit_depth > 8 and isinstance(profile, ColorSpace) and profile.is_hdr:
            del pixels  # 8 bits of PQ or HLG would show banding.
            image = convert_samples(imagecodecs.avif_decode(data), profile, bit_depth)
        else:
            image = convert_to_srgb(Image.frombytes(mode, size, pixels), profile)
        return metadata.orient_frame(image.crop(crop_box) if crop_box else image, orientation)

    return Source(
        "AVIF",
        map(decode_frame, range(frame_count)),
        dropped,
        frame_count,
        durations,
        play_count=avif_tracks.read_play_count(track),
        is_lossless=False,
        is_opaque=mode != "RGBA",
        has_subsampled_chroma=True,
    )


def _read_bit_depth(properties: Properties) -> int:
    flags = dict(properties)[b"av1C"][2]
    return 12 if flags & _TWELVE_BIT_FLAG else 10 if flags & _HIGH_BIT_DEPTH_FLAG else 8


def _read_crop_box(properties: Properties, size: tuple[int, int]) -> tuple[int, int, int, int] | None:
    """Return the clean aperture, or None if it is missing, invalid or the whole image."""
    aperture = dict(properties).get(b"clap", EMPTY_BOX)
    fractions = list(struct.iter_unpack(">iI", aperture)) if len(aperture) == 32 else []
    if not (fractions and all(denominator for _, denominator in fractions)):
        return None
    width, height, center_x, center_y = (Fraction(*fraction) for fraction in fractions)
    left, top = int(center_x + (size[0] - width) / 2), int(center_y + (size[1] - height) / 2)
    box = left, top, left + int(width), top + int(height)
    is_valid = 0 <= left < box[2] <= size[0] and 0 <= top < box[3] <= size[1]
    return box if is_valid and box != (0, 0, *size) else None
