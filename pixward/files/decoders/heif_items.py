"""Read the image items of a HEIF container (ISO/IEC 23008-12), which AVIF uses too."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator

from pixward.files import metadata
from pixward.files.boxes import FieldReader, find_box, find_boxes, iterate_boxes
from pixward.files.color import Profile
from pixward.files.color_spaces import SRGB, ColorSpace
from pixward.files.errors import CorruptFile, LimitExceeded

type Properties = list[tuple[bytes, memoryview]]

_MAX_TILES = 4096  # 175 million pixels in tiles of 256 × 256 need 2,700
_EXIF_HEADER = re.compile(rb"II\*\0\x08\0\0\0|MM\0\*\0\0\0\x08")
_IMAGE_TYPES = {b"hvc1", b"av01", b"grid", b"iden", b"iovl", b"jpeg"}
_METADATA_NAMES = {b"Exif": metadata.EXIF, b"mime": metadata.XMP, b"uri ": "other metadata items"}


class HeifItems:
    """The items in a file's meta box. A file with only a track has none."""

    def __init__(self, data: bytes) -> None:
        meta = find_box(memoryview(data), "meta")
        self.primary_id = int.from_bytes(find_box(meta, "pitm")[4:])
        self.types = {item_id: bytes(field) for item_id, field in _iterate_type_fields(meta)}
        self._properties = _read_properties(meta)
        self._references = _read_references(meta)

    def get_properties(self) -> Properties:
        """Return the properties of the primary item, followed by those of its first tile."""
        item_ids = [self.primary_id, *self._references[b"dimg"].get(self.primary_id, [])[:1]]
        return [box for item_id in item_ids for box in self._properties[item_id]]

    def list_coded_sizes(self, item_id: int) -> list[tuple[int, int]]:
        """Return the size of each coded image that an item consists of: itself, or its tiles."""
        pending, sizes = [item_id], []
        for current in pending:
            inputs = self._references[b"dimg"].get(current, [])
            pending += inputs
            sizes += [] if inputs else [self.get_size(current)]
            if len(pending) > _MAX_TILES:
                raise LimitExceeded(
                    f"Image has at least {len(pending):,} tiles, which exceeds the limit of {_MAX_TILES:,}."
                )
        return sizes

    def list_decoded_sizes(self) -> list[tuple[int, int]]:
        """Return the sizes of the primary item and its alpha, and the area of their tiles as a size."""
        auxiliary = [
            item_id for item_id, targets in self._references[b"auxl"].items() if self.primary_id in targets
        ]
        alpha_ids, sizes = list(filter(self._is_alpha, auxiliary)), []
        if len(alpha_ids) > 1:
            raise CorruptFile(f"The primary image has {len(alpha_ids):,} alpha images instead of one.")
        for item_id in [self.primary_id, *alpha_ids]:
            width, height = self.get_size(item_id)
            area = sum(w * h for w, h in self.list_coded_sizes(item_id))
            side = max(width, height, int(area**0.5), 1)
            sizes += [(width, height), (side, -(-area // side))]
        return sizes

    def get_size(self, item_id: int) -> tuple[int, int]:
        if not (extents := dict(self._properties[item_id]).get(b"ispe")):
            raise CorruptFile(f"File is truncated or corrupt: image item {item_id} has no size.")
        return struct.unpack_from(">2I", extents, 4)

    def list_dropped(self, data: bytes) -> set[str]:
        """Name the items that are not part of the primary image."""
        dropped = {_METADATA_NAMES[name] for name in self.types.values() if name in _METADATA_NAMES}
        if metadata.EXIF in dropped and (match := _EXIF_HEADER.search(data)):
            dropped |= metadata.parse_exif(data[match.start() : match.start() + 2**16]).dropped
        tiles = {item_id for inputs in self._references[b"dimg"].values() for item_id in inputs}
        for item_id in self.types.keys() - tiles - {self.primary_id}:
            if item_id in self._references[b"thmb"]:
                dropped.add(metadata.THUMBNAILS)
            elif item_id in self._references[b"auxl"]:
                dropped.update([] if self._is_alpha(item_id) else ["auxiliary images"])
            elif self.types[item_id] in _IMAGE_TYPES:
                dropped.add(metadata.SECONDARY_IMAGES)
        return dropped

    def _is_alpha(self, item_id: int) -> bool:
        auxiliary_type = bytes(dict(self._properties[item_id]).get(b"auxC", b""))
        return b"auxiliary:alpha" in auxiliary_type or b"hevc:2015:auxid:1" in auxiliary_type


def read_profile(properties: Properties) -> Profile:
    """Prefer HDR code points to an ICC profile, and an ICC profile to other code points."""
    colors = {bytes(body[:4]): body[4:] for name, body in reversed(properties) if name == b"colr"}
    color_space = SRGB
    if len(code_points := colors.get(b"nclx", b"")) >= 4:
        primaries, transfer = struct.unpack_from(">2H", code_points)
        peak_nits = int.from_bytes(dict(properties).get(b"clli", b"")[:2])
        color_space = ColorSpace.from_code_points(primaries, transfer, peak_nits)
    icc_profile = colors.get(b"prof") or colors.get(b"rICC")
    return bytes(icc_profile) if icc_profile and not color_space.is_hdr else color_space


def hide_metadata_items(data: bytes) -> bytes:
    """Give the metadata items an unknown type, so that a decoder neither parses nor fails on them."""
    copy = bytearray(data)
    for _, field in _iterate_type_fields(find_box(memoryview(copy), "meta")):
        if bytes(field) in _METADATA_NAMES:
            field[:] = b"skip"
    return bytes(copy)


def _iterate_type_fields(meta: memoryview) -> Iterator[tuple[int, memoryview]]:
    if entries := find_box(meta, "iinf"):
        for entry in find_boxes(entries[8 if entries[0] else 6 :], "infe"):
            end = 8 if entry[0] > 2 else 6
            yield int.from_bytes(entry[4:end]), entry[end + 2 : end + 6]


def _read_properties(meta: memoryview) -> defaultdict[int, Properties]:
    boxes = list(iterate_boxes(find_box(meta, "iprp/ipco")))
    properties: defaultdict[int, Properties] = defaultdict(list)
    for associations in find_boxes(meta, "iprp/ipma"):
        reader = FieldReader(associations)
        version, flags = reader.read_version_and_flags()
        index_size, index_mask = (2, 0x7FFF) if flags & 1 else (1, 0x7F)
        for _ in range(reader.read_integer(4)):
            item_id = reader.read_integer(4 if version else 2)
            indices = [reader.read_integer(index_size) & index_mask for _ in range(reader.read_integer(1))]
            properties[item_id] = [boxes[index - 1] for index in indices if 0 < index <= len(boxes)]
    return properties


def _read_references(meta: memoryview) -> defaultdict[bytes, dict[int, list[int]]]:
    """Map each reference type to the targets of each item."""
    references: defaultdict[bytes, dict[int, list[int]]] = defaultdict(dict)
    box = find_box(meta, "iref")
    for name, body in iterate_boxes(box[4:]):
        reader, id_size = FieldReader(body), 4 if box[0] else 2
        targets = references[name].setdefault(reader.read_integer(id_size), [])
        targets += [reader.read_integer(id_size) for _ in range(reader.read_integer(2))]
    return references
