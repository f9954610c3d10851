"""Read the track of an AVIF image sequence."""

import struct
from collections.abc import Iterator

from pixward.files.boxes import (
    EMPTY_BOX,
    FieldReader,
    find_box,
    find_boxes,
    get_duration_field,
    iterate_boxes,
)
from pixward.files.decoders.heif_items import Properties

_SAMPLE_ENTRY = "mdia/minf/stbl/stsd/av01"
_REPEAT_FLAG = 1  # in elst


def find_color_track(data: bytes) -> memoryview:
    """Return the track that libavif decodes, which is empty if it decodes the primary item."""
    if data[8:12] == b"avif":
        return EMPTY_BOX
    for track in find_boxes(memoryview(data), "moov/trak"):
        if next(find_boxes(track, _SAMPLE_ENTRY), None) and not find_box(track, "tref/auxl"):
            return track
    return EMPTY_BOX


def iterate_durations(track: memoryview) -> Iterator[float]:
    header = find_box(track, "mdia/mdhd")
    timescale = FieldReader(header, 20 if header[0] else 12).read_integer(4)
    reader = FieldReader(find_box(track, "mdia/minf/stbl/stts"), 4)
    for _ in range(reader.read_integer(4)):
        frame_count, ticks = reader.read_integer(4), reader.read_integer(4)
        for _ in range(frame_count):
            yield 1000 * ticks / (timescale or 1)


def read_play_count(track: memoryview) -> int:
    """The track repeats its edit list until the track's duration is reached."""
    if not (edit_list := find_box(track, "edts/elst")):
        return 0
    if not edit_list[3] & _REPEAT_FLAG:
        return 1
    total = get_duration_field(find_box(track, "tkhd"), "tkhd")
    segment = get_duration_field(edit_list, "elst")
    is_indefinite = total == b"\xff" * len(total) or not any(segment)
    return 0 if is_indefinite else -(-int.from_bytes(total) // int.from_bytes(segment))


def read_properties(track: memoryview) -> Properties:
    return list(iterate_boxes(find_box(track, _SAMPLE_ENTRY)))


def read_size(track: memoryview) -> tuple[int, int]:
    width, height = struct.unpack(">2I", find_box(track, "tkhd")[-8:])
    return width >> 16, height >> 16  # 16.16 fixed point
