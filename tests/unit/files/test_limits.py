import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.containers import PNG_SIGNATURE, Layer, build_gif, build_png, build_png_chunk
from support.images import ANIMATED_FORMATS, FORMATS, PHOTO, encode_image

from pixward import LimitExceeded, Limits, PixwardError, Refused
from pixward.files.decode import decode_first_frame, open_source

SMALL_PHOTO = PHOTO.resize((64, 64))


def build_png_header(width, height):
    return PNG_SIGNATURE + build_png_chunk(b"IHDR", struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["file_bytes", "pixels", "total_pixels"])
def test_still_image_is_accepted_at_the_limit_and_refused_above_it(format, name):
    data = encode_image(SMALL_PHOTO, format)
    limit = len(data) if name == "file_bytes" else 64 * 64
    assert decode_first_frame(data, Limits(**{name: limit})).size == (64, 64)
    with pytest.raises(LimitExceeded, match=rf"{limit:,} .* Limits\.{name}={limit - 1:,}"):
        open_source(data, Limits(**{name: limit - 1}))


@pytest.mark.parametrize("format", [*ANIMATED_FORMATS, "TIFF"])
@pytest.mark.parametrize(("name", "limit"), [("frames", 3), ("total_pixels", 3 * 64 * 64)])
def test_frames_are_counted_before_decoding(format, name, limit):
    data = encode_image(
        SMALL_PHOTO, format, append_images=[SMALL_PHOTO.rotate(angle) for angle in (90, 180)], duration=50
    )
    assert open_source(data, Limits(**{name: limit})).frame_count == 3
    with pytest.raises(LimitExceeded, match=rf"Limits\.{name}="):
        open_source(data, Limits(**{name: limit - 1}))


@pytest.mark.parametrize(
    ("size", "message"), [((20_000, 20_000), "175,000,000"), ((1_800_000, 1), "1,000,000 per side")]
)
def test_default_limits(size, message):
    with pytest.raises(LimitExceeded, match=message):
        open_source(build_png_header(*size) + build_png_chunk(b"IDAT", b"unused"))


def test_thin_frame_counts_as_16_pixels_high():
    with pytest.raises(LimitExceeded, match="16,000 total pixels"):
        open_source(build_png(np.zeros((1, 1000), np.uint8), 0), Limits(total_pixels=15_999))


@pytest.mark.parametrize("sides", [(8, 200, 200), (200, 1, 1)])
def test_gif_frame_counts_as_the_larger_of_itself_and_the_canvas(sides):
    layers = [Layer(np.ones((side, side), np.uint8)) for side in sides]
    with pytest.raises(LimitExceeded, match="total_pixels"):
        open_source(build_gif((8, 8), np.zeros((2, 4), np.uint8), layers), Limits(total_pixels=50_000))


def test_gif_frame_outside_the_canvas_counts_for_all_later_frames():
    layers = [Layer(np.ones((1, 1), np.uint8), (offset, offset)) for offset in (0, 199, 0)]
    with pytest.raises(LimitExceeded, match="80,256 total pixels"):
        open_source(build_gif((8, 8), np.zeros((2, 4), np.uint8), layers), Limits(total_pixels=50_000))


def test_tiff_counts_whole_tiles():
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((16, 16), np.uint8), tile=(512, 512), compression="zlib")
    with pytest.raises(LimitExceeded, match="262,144 pixels"):
        open_source(file.getvalue(), Limits(pixels=1000))


def test_tiff_tile_counts_as_at_least_16_pixels_a_side():
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((32, 32), np.uint8), tile=(16, 16), byteorder="<")
    data = file.getvalue()
    for tag in (322, 323):  # TileWidth and TileLength
        data = data.replace(struct.pack("<2H2I", tag, 4, 1, 16), struct.pack("<2H2I", tag, 4, 1, 1))
    with pytest.raises(LimitExceeded, match="262,144 pixels"):
        open_source(data, Limits(pixels=2000))


@pytest.mark.parametrize("format", ["AVIF", "HEIF"])
def test_bitstream_larger_than_its_declared_size_is_not_decoded(format):
    data = encode_image(Image.new("RGB", (512, 512)), format)
    data = data.replace(b"ispe" + struct.pack(">3I", 0, 512, 512), b"ispe" + struct.pack(">3I", 0, 16, 16))
    with pytest.raises(Refused, match=r"larger than its declared size|exceeds the maximum"):
        decode_first_frame(data, Limits(pixels=1000))


def test_heif_counts_whole_tiles():
    data = encode_image(PHOTO.resize((130, 130)), "HEIF", tile_size=128)
    assert decode_first_frame(data).size == (130, 130)
    with pytest.raises(LimitExceeded, match="65,536 pixels"):
        open_source(data, Limits(pixels=20_000))


def test_png_data_after_the_last_row_is_not_inflated():
    stream = zlib.compress(bytes(2**24))[:-4] + b"bad!"  # inflating all of it would fail on this checksum
    data = build_png_header(8, 8) + build_png_chunk(b"IDAT", stream)
    decode_first_frame(data)  # imports the codec
    tracemalloc.start()
    size, (_, peak_bytes) = decode_first_frame(data).size, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size == (8, 8)
    assert peak_bytes < 2**21


def test_chunk_count_is_limited():
    with pytest.raises(LimitExceeded, match="more chunks than the limit of 250,000"):
        open_source(build_png_header(8, 8) + 250_000 * build_png_chunk(b"IDAT"))


def test_jpeg_scan_count_is_limited():
    data = encode_image(SMALL_PHOTO, "JPEG", progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    with pytest.raises(LimitExceeded, match="51 scans"):
        open_source(data[:-2] + 41 * last_scan + data[-2:])


@pytest.mark.parametrize("value", [0, -1, float("nan"), "5", None])
def test_invalid_limit_is_an_argument_error(value):
    with pytest.raises(PixwardError, match=r"Limits\.frames must be a number of at least 1"):
        Limits(frames=value)
