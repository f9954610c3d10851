"""Decode TIFF with Pillow's libtiff."""

__lazy_modules__ = ["tifffile"]

import io
import math
from collections.abc import Iterator
from contextlib import suppress

import tifffile
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from pixward.files import metadata
from pixward.files.color import convert_samples, convert_to_srgb
from pixward.files.color_spaces import SRGB
from pixward.files.errors import CorruptFile, UnsupportedFormat
from pixward.files.limits import FrameCounter, Limits
from pixward.files.palettes import convert_to_palette
from pixward.files.source import Frame, Source

_Tag = ExifTags.Base
_PREVIEW_FLAG, _MASK_FLAG = 1, 4  # in NewSubfileType
_MASK, _CMYK, _COLOR_FILTER_ARRAY, _LINEAR_RAW = 4, 5, 32803, 34892  # photometric interpretations
_UNSPECIFIED, _UNASSOCIATED_ALPHA = (0,), (2,)  # extra samples
_SIGNED_INTEGER = 2
_JPEG_COMPRESSIONS = {6, 7}
_CANON_RAW_SIGNATURE = b"CR\x02"
_MIN_TILE_SIDE = 16  # as the specification requires; a smaller tile costs as much
_MAX_TAGS = 4096  # in one directory, as in libtiff


class _TiffImage(TiffImageFile):
    def _setup(self) -> None:
        tags = self.tag_v2
        if _has_cmyk_alpha(tags):  # Pillow decodes the inks only if it may skip the fifth sample.
            tags[_Tag.ExtraSamples] = _UNSPECIFIED
        # Pillow would take the orientation from XMP, and fail on a malformed resolution.
        for tag in (_Tag.XMLPacket, _Tag.XResolution):
            if tag in tags:
                del tags[tag]
        self.info.pop("xmp", None)
        try:
            super()._setup()
        except SyntaxError as error:
            layout = {tag.name: tags.get(tag) for tag in (_Tag.PhotometricInterpretation, _Tag.BitsPerSample)}
            raise UnsupportedFormat(f"TIFF sample layout is not supported: {layout!s:.100}.") from error


def decode_tiff(data: bytes, limits: Limits) -> Source:
    counter, dropped, pages = FrameCounter(limits), set(), {}
    for index, tags in enumerate(_iterate_directories(data)):
        if _is_camera_raw(tags, index) or data[8:11] == _CANON_RAW_SIGNATURE:
            raise UnsupportedFormat("File is a camera raw image. Export it as JPEG or TIFF.")
        counter.add_frame(*_list_decoded_sizes(tags))
        pages[index] = tags
    if not pages:
        raise CorruptFile("TIFF file is truncated or corrupt: it has no image directory.")
    displayed = {index: tags for index, tags in pages.items() if _is_displayed(tags)} or {0: pages[0]}
    if len(displayed) < len(pages):
        dropped.add(metadata.HIDDEN_FRAMES)

    def iterate_frames() -> Iterator[Frame]:
        file = _TiffImage(io.BytesIO(data))
        for index, tags in displayed.items():
            if _SIGNED_INTEGER in tags.get(_Tag.SampleFormat, ()):
                raise UnsupportedFormat(
                    "TIFF samples are signed, so black and white are undefined. "
                    "Export the image with 8 or 16 unsigned bits."
                )
            summary = metadata.summarize_tags(tags)
            dropped.update(summary.dropped)
            if max(tags.get(_Tag.BitsPerSample, (1,))) > 8:
                dropped.add(metadata.LOW_BITS)
            file.seek(index)
            resolution = metadata.orient_resolution(summary.resolution, summary.orientation)
            yield Frame(_decode_page(file, tags, data, is_last=index == max(displayed)), resolution)

    is_lossless = any(tags.get(_Tag.Compression) not in _JPEG_COMPRESSIONS for tags in displayed.values())
    return Source("TIFF", iterate_frames(), dropped, len(displayed), is_lossless=is_lossless)


def _iterate_directories(data: bytes) -> Iterator[ImageFileDirectory_v2]:
    is_big = b"+" in data[2:4]
    header, file, visited = data[: 16 if is_big else 8], io.BytesIO(data), set()
    offset = ImageFileDirectory_v2(header).next
    while offset and offset not in visited:
        visited.add(offset)
        count_field = data[offset : offset + (8 if is_big else 2)]
        if not 0 < int.from_bytes(count_field, "little" if data.startswith(b"II") else "big") <= _MAX_TAGS:
            raise CorruptFile(
                f"TIFF file is truncated or corrupt: page {len(visited)} has no valid directory."
            )
        tags = ImageFileDirectory_v2(header)
        tags.next = 0
        file.seek(offset)
        tags.load(file)
        yield tags
        offset = tags.next


def _is_camera_raw(tags: ImageFileDirectory_v2, index: int) -> bool:
    """Most raw formats start with a preview, and keep the sensor data in a subdirectory."""
    starts_with_preview = index == 0 and tags.get(_Tag.NewSubfileType, 0) & _PREVIEW_FLAG
    return bool(
        _Tag.DNGVersion in tags
        or tags.get(_Tag.PhotometricInterpretation) in {_COLOR_FILTER_ARRAY, _LINEAR_RAW}
        or (starts_with_preview and _Tag.SubIFDs in tags)
    )


def _is_displayed(tags: ImageFileDirectory_v2) -> bool:
    is_auxiliary = tags.get(_Tag.NewSubfileType, 0) & (_PREVIEW_FLAG | _MASK_FLAG)
    return not is_auxiliary and tags.get(_Tag.PhotometricInterpretation) != _MASK


def _has_cmyk_alpha(tags: ImageFileDirectory_v2) -> bool:
    return bool(
        tags.get(_Tag.PhotometricInterpretation) == _CMYK
        and tags.get(_Tag.ExtraSamples) == _UNASSOCIATED_ALPHA
    )


def _list_decoded_sizes(tags: ImageFileDirectory_v2) -> list[tuple[int, int]]:
    """Return the size of the image, and that size rounded up to whole tiles."""
    size = [tags.get(tag, 0) for tag in (_Tag.ImageWidth, _Tag.ImageLength)]
    tile_size = [tags[tag] for tag in (_Tag.TileWidth, _Tag.TileLength) if tag in tags]
    if not all(isinstance(side, int) and side > 0 for side in size + tile_size) or len(tile_size) == 1:
        raise CorruptFile("TIFF file is truncated or corrupt: a page has no valid size.")
    tiled_size = [
        math.ceil(side / tile) * max(tile, _MIN_TILE_SIDE)
        for side, tile in zip(size, tile_size, strict=False)
    ]
    return [(width, height) for width, height in (size, tiled_size or size)]


def _decode_page(file: _TiffImage, tags: ImageFileDirectory_v2, data: bytes, is_last: bool) -> Image.Image:
    file.load()  # applies the orientation
    profile = None
    with suppress(*metadata.TAG_ERRORS):
        profile = tags.get(_Tag.InterColorProfile)
    # Pillow decodes the next page into the same buffer.
    page = file if is_last or file.mode.startswith(("I", "F")) else file.copy()
    image = convert_to_srgb(page, profile if isinstance(profile, bytes) else SRGB)
    if _has_cmyk_alpha(tags):
        image.putalpha(_decode_cmyk_alpha(data, file.tell(), tags))
    return convert_to_palette(image) if image.mode == "P" else image


def _decode_cmyk_alpha(data: bytes, index: int, tags: ImageFileDirectory_v2) -> Image.Image:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.get(index).aspage()
        if max(page.size, math.prod(page.chunks)) > 5 * math.prod(_list_decoded_sizes(tags)[1]):
            raise CorruptFile(f"TIFF page {index + 1} declares conflicting sizes.")
        alpha = convert_samples(page.asarray().take(4, axis=page.axes.index("S")))
    return metadata.orient_image(alpha, metadata.summarize_tags(tags).orientation)
