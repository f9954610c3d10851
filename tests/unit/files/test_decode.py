"""Which files decode, and to which pixels."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin
from support.containers import (
    CLEAR,
    RESTORE,
    Layer,
    build_apng,
    build_gif,
    build_png,
    build_png_chunk,
    build_webp,
)
from support.images import (
    ANIMATED_FORMATS,
    FORMATS,
    PHOTO,
    build_sticker,
    compute_mean_error,
    encode_image,
    open_image,
)

from pixward import CorruptFile, UnsupportedFormat
from pixward.files.decode import decode_first_frame, normalize_orientation_and_color, open_source

PALETTE = np.array([[0, 0, 0, 0], [255, 0, 0, 255], [0, 255, 0, 255], [0, 0, 255, 255]], np.uint8)
TRANSPARENT, RED, GREEN, BLUE = range(4)
BUILDERS = {
    "gif": build_gif,
    "webp": build_webp,
    "apng": build_apng,
    "indexed apng": lambda *arguments: build_apng(*arguments, indexed=True),
}
XMP_ROTATION = b'<x tiff:Orientation="6"/>'


def fill_layer(side, color, **options):
    return Layer(np.full((side, side), color, np.uint8), **options)


def decode_all(data):
    return [frame.image for frame in open_source(data).frames]


def list_colors(data, position):
    """The index in PALETTE of each frame's pixel at `position`."""
    pixels = [frame.convert("RGBA").getpixel(position) for frame in decode_all(data)]
    return [PALETTE.tolist().index(list(pixel)) if pixel[3] else TRANSPARENT for pixel in pixels]


def write_tiff(*pages):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for samples, options in pages:
            writer.write(samples, **options)
    return file.getvalue()


@pytest.mark.parametrize("builder", BUILDERS)
def test_cleared_region_is_transparent_after_an_opaque_first_frame(builder):
    layers = [fill_layer(32, RED, disposal=CLEAR, blend=False), fill_layer(8, BLUE)]
    assert list_colors(BUILDERS[builder]((32, 32), PALETTE, layers), (20, 20)) == [RED, TRANSPARENT]


@pytest.mark.parametrize("builder", BUILDERS)
def test_disposal_does_not_carry_over_to_the_next_frame(builder):
    layers = [
        fill_layer(32, RED),
        fill_layer(32, BLUE, disposal=CLEAR),
        fill_layer(32, GREEN),
        fill_layer(8, RED),
    ]
    assert list_colors(BUILDERS[builder]((32, 32), PALETTE, layers), (20, 20)) == [RED, BLUE, GREEN, GREEN]


@pytest.mark.parametrize("builder", ["gif", "apng"])
def test_restore_disposal_returns_to_the_previous_canvas(builder):
    layers = [
        fill_layer(32, RED),
        fill_layer(8, BLUE, offset=(16, 16), disposal=RESTORE),
        fill_layer(8, GREEN),
    ]
    assert list_colors(BUILDERS[builder]((32, 32), PALETTE, layers), (20, 20)) == [RED, BLUE, RED]


def test_apng_default_image_is_not_displayed():
    layers = [fill_layer(8, BLUE), fill_layer(8, GREEN)]
    data = build_apng((32, 32), PALETTE, layers, default_image=np.full((32, 32), RED, np.uint8))
    assert np.count_nonzero(decode_first_frame(data).getchannel("A")) == 64
    assert open_source(data).dropped == {"frames that are never shown"}


def test_gif_canvas_fits_the_first_frame_and_clips_later_ones():
    data = build_gif((8, 8), PALETTE, [fill_layer(12, RED), fill_layer(20, GREEN)])
    assert [frame.size for frame in decode_all(data)] == [(12, 12)] * 2


def test_gif_with_a_gray_palette_and_then_a_color_one():
    gray, color = Image.linear_gradient("L"), Image.new("RGB", (256, 256), (200, 30, 60))
    first, second = decode_all(encode_image(gray, "GIF", append_images=[color], optimize=False))
    assert (compute_mean_error(first, gray), compute_mean_error(second, color)) == (0, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_color_key_is_compared_at_full_depth(dtype):
    key = np.iinfo(dtype).max
    samples = np.array([[[key, 0, key], [key, 1, key]]], dtype)
    data = build_png(samples, 2, (b"tRNS", struct.pack(">3H", key, 0, key)))
    assert np.asarray(decode_first_frame(data))[0, :, 3].tolist() == [0, 255]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", [3, 5, 6])
def test_orientation_is_applied(format, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    stored = PHOTO.copy()
    stored.info["exif"] = exif.tobytes()
    expected = ImageOps.exif_transpose(stored)
    data = encode_image(PHOTO, format, exif=exif.tobytes())
    assert compute_mean_error(decode_first_frame(data), expected) < 5
    assert compute_mean_error(normalize_orientation_and_color(open_image(data)), expected) < 5


@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_xmp_orientation_is_ignored(format):
    data = encode_image(PHOTO, format, xmp=XMP_ROTATION)
    assert (
        decode_first_frame(data).size == normalize_orientation_and_color(open_image(data)).size == PHOTO.size
    )


def test_xmp_orientation_is_ignored_in_tiff():
    assert decode_first_frame(encode_image(PHOTO, "TIFF", tiffinfo={700: XMP_ROTATION})).size == PHOTO.size


def test_avif_clean_aperture_is_applied():
    image = Image.new("RGB", (128, 64), "blue")
    image.paste("red", (64, 0, 128, 64))
    # Pillow cannot write a clap box, so one replaces an ICC profile box of the same length.
    data = bytearray(encode_image(image, "AVIF", icc_profile=bytes(28), subsampling="4:4:4"))
    start = data.index(b"colrprof")
    data[start : start + 36] = b"clap" + struct.pack(">4IiIiI", 64, 1, 64, 1, -32, 1, 0, 1)
    associations = data.index(b"ipma") + 15
    for position in range(associations, associations + data[associations - 1]):
        data[position] |= 0x80 * (data[position] == 4)  # libavif requires clap to be marked essential
    source = open_source(bytes(data))
    assert compute_mean_error(next(source.frames).image, image.crop((0, 0, 64, 64))) < 2
    assert "pixels outside the crop" in source.dropped


def test_heif_primary_item_uses_its_own_color_space():
    container, file = pillow_heif.HeifFile(), io.BytesIO()
    for primaries in (9, 1):
        item = container.add_from_pillow(Image.new("RGB", (64, 64), (200, 80, 60)))
        item.info["nclx_profile"] = {
            "color_primaries": primaries,
            "transfer_characteristics": 13,
            "matrix_coefficients": 6,
            "full_range_flag": 1,
        }
    container.save(file, primary_index=1)
    source = open_source(file.getvalue())
    [frame] = source.frames
    assert frame.image.getpixel((9, 9)) == pytest.approx((200, 80, 60), abs=3)
    assert source.dropped == {"secondary images"}


@pytest.mark.parametrize(
    ("format", "mode"), [("JPEG", "CMYK"), ("TIFF", "CMYK"), ("TIFF", "LAB"), ("TIFF", "YCbCr")]
)
def test_other_color_models_become_rgb(format, mode):
    assert compute_mean_error(decode_first_frame(encode_image(PHOTO.convert(mode), format)), PHOTO) < 5


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bit_samples_are_scaled(format):
    gray = PHOTO.convert("L")
    data = encode_image(Image.fromarray(np.asarray(gray).astype(np.uint16) * 257), format)
    assert compute_mean_error(decode_first_frame(data), gray) == 0
    assert compute_mean_error(normalize_orientation_and_color(open_image(data)), gray) == 0


def test_tiff_cmyk_with_alpha():
    samples = np.dstack([PHOTO.convert("CMYK"), build_sticker().getchannel("A")])
    data = write_tiff(
        (samples, {"photometric": "separated", "extrasamples": ["unassalpha"], "compression": "lzw"})
    )
    assert compute_mean_error(decode_first_frame(data), build_sticker()) == 0


def test_tiff_pages_of_one_size_do_not_share_a_buffer():
    pages = [PHOTO, PHOTO.rotate(180), PHOTO.rotate(90)]
    decoded = decode_all(encode_image(pages[0], "TIFF", append_images=pages[1:]))
    assert list(map(compute_mean_error, decoded, pages, strict=True)) == [0, 0, 0]


def test_tiff_masks_and_previews_are_dropped():
    preview, mask = np.zeros((8, 8, 3), np.uint8), np.ones((128, 192), bool)
    data = write_tiff((preview, {"subfiletype": 1}), (np.asarray(PHOTO), {}), (mask, {"subfiletype": 4}))
    assert [compute_mean_error(page, PHOTO) for page in decode_all(data)] == [0]
    assert "frames that are never shown" in open_source(data).dropped


def test_lossless_jpeg():
    data = imagecodecs.jpeg8_encode(np.asarray(PHOTO), lossless=True)
    assert compute_mean_error(decode_first_frame(data), PHOTO) == 0


def test_avif_is_not_subject_to_pillows_halved_pixel_limit(monkeypatch):
    data = encode_image(PHOTO, "AVIF")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", PHOTO.width * PHOTO.height)
    assert decode_first_frame(data).size == PHOTO.size


def build_files_with_corrupt_metadata():
    png, text = encode_image(PHOTO, "PNG"), PngImagePlugin.PngInfo()
    text.add_text("comment", "x" * 2**21, zip=True)
    bad_profile = build_png_chunk(b"iCCP", b"name\0\0" + zlib.compress(b"profile"))[:-4] + bytes(4)
    jpeg, webp = encode_image(PHOTO, "JPEG"), encode_image(PHOTO, "WEBP", xmp=bytes(99))
    exif = Image.Exif()
    exif[0x10E] = "description"
    return {
        "png with a wrong iCCP checksum": png[:33] + bad_profile + png[33:],
        "png without IEND": png[:-12],
        "png without the last checksums": png[:-20],
        "png with 2 MB of text": encode_image(PHOTO, "PNG", pnginfo=text),
        "jpeg without EOI": jpeg[:-2],
        "progressive jpeg without EOI": encode_image(PHOTO, "JPEG", progressive=True)[:-2],
        "jpeg with short segments": jpeg[:2] + b"\xff\xe0\0\x06JFIF\xff\xe2\0\x0eICC_PROFILE\0" + jpeg[2:],
        "gif without a trailer": encode_image(PHOTO, "GIF")[:-1],
        "webp with truncated XMP": webp[:-50],
        **{
            f"{format} with corrupt EXIF and ICC": encode_image(
                PHOTO, format, exif=exif.tobytes(), icc_profile=b"invalid"
            ).replace(b"MM\0*", b"????")
            for format in ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"]
        },
    }


def test_file_with_complete_pixels_is_accepted(subtests):
    for name, data in build_files_with_corrupt_metadata().items():
        with subtests.test(name):
            assert compute_mean_error(decode_first_frame(data), PHOTO) < 6


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.98])
@pytest.mark.parametrize("format", FORMATS)
def test_truncated_file_is_refused(format, fraction):
    data = encode_image(PHOTO, format)
    with pytest.raises(CorruptFile, match="truncated"):
        decode_all(data[: int(fraction * len(data))])


@pytest.mark.parametrize("format", ANIMATED_FORMATS)
def test_truncated_animation_is_refused(format):
    data = encode_image(PHOTO, format, append_images=[PHOTO.rotate(90)], duration=50)
    with pytest.raises(CorruptFile, match="truncated"):
        decode_all(data[:-200])


@pytest.mark.parametrize(("options", "ending"), [({}, b"\xff\xd9"), ({"progressive": True}, b"")])
def test_jpeg_with_a_short_scan_is_refused(options, ending):
    with pytest.raises(CorruptFile, match="truncated"):
        decode_all(encode_image(PHOTO, "JPEG", **options)[:-300] + ending)


def test_png_with_too_few_rows_is_refused():
    short, full = (build_png(np.zeros((height, 8), np.uint8), 0) for height in (4, 8))
    with pytest.raises(CorruptFile, match="36 of 72 bytes are missing"):
        decode_all(full[:33] + short[33:])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"<svg/>", "not a JPEG"),
        (b"BMW is not a bitmap header", "not a JPEG"),
        (encode_image(PHOTO, "EPS"), "not a JPEG"),
        (write_tiff((np.full((8, 8), -1, np.int8), {})), "signed"),
        (write_tiff((np.full((8, 8), 300, np.float32), {})), "outside"),
        (
            write_tiff(
                (np.zeros((8, 8, 3), np.uint8), {"subfiletype": 1, "subifds": 1}),
                (np.zeros((64, 64), np.uint16), {"photometric": "cfa"}),
            ),
            "raw",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_content_is_refused_by_name(data, message):
    with pytest.raises(UnsupportedFormat, match=message):
        decode_all(data)
