"""The expected values are those that Chromium displays."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms
from support.containers import build_png
from support.images import encode_image, open_image

from pixward.files.decode import decode_first_frame, normalize_orientation_and_color

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
BGR_PROFILE = SRGB_PROFILE.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
P3_CHROMATICITIES = b"cHRM", struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
PQ, HLG = 16, 18


def build_code_points(primaries, transfer):
    return b"cICP", bytes([primaries, transfer, 0, 1])


def build_gamma(gamma):
    return b"gAMA", round(100_000 * gamma).to_bytes(4)


def decode_color(data):
    return decode_first_frame(data).convert("RGB").getpixel((4, 4))


@pytest.mark.parametrize(
    ("chunks", "stored", "expected"),
    [
        ([build_code_points(1, 8)], (64, 64, 64), (137, 137, 137)),
        ([build_code_points(1, 1)], (100, 50, 25), (91, 39, 12)),
        ([build_code_points(12, 13)], (200, 100, 50), (215, 93, 31)),
        ([build_code_points(1, 13), build_gamma(1)], (64, 64, 64), (64, 64, 64)),
        ([build_gamma(1)], (64, 64, 64), (137, 137, 137)),
        ([build_gamma(1), (b"sRGB", b"\0")], (64, 64, 64), (64, 64, 64)),
        ([build_gamma(1 / 2.2)], (25, 12, 6), (25, 12, 6)),
        ([P3_CHROMATICITIES], (200, 100, 50), (200, 100, 50)),
        ([P3_CHROMATICITIES, build_gamma(1 / 2.2)], (200, 100, 50), (216, 93, 24)),
        ([(b"cHRM", bytes(32)), build_gamma(1)], (64, 64, 64), (137, 137, 137)),
    ],
)
def test_png_color_chunks(chunks, stored, expected):
    assert decode_color(build_png(np.full((8, 8, 3), stored, np.uint8), 2, *chunks)) == pytest.approx(
        expected, abs=1
    )


@pytest.mark.parametrize(
    ("transfer", "expected"),
    [(PQ, [30, 76, 137, 187, 229, 255, 255]), (HLG, [43, 75, 101, 120, 150, 189, 255])],
)
def test_hdr_is_tone_mapped(transfer, expected):
    stored = np.array([[64, 100, 130, 148, 170, 192, 255]], np.uint8)
    for samples, color_type in [(stored, 0), (np.dstack([stored] * 3), 2)]:
        image = decode_first_frame(build_png(samples, color_type, build_code_points(9, transfer)))
        assert list(image.convert("L").tobytes()) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("format", ["AVIF", "HEIF"])
def test_10_bit_hdr_photo_is_tone_mapped_without_banding(format):
    ramp = np.broadcast_to(np.linspace(400, 592, 192).astype(np.uint16)[:, None], (64, 192, 3)).copy()
    if format == "AVIF":
        data = imagecodecs.avif_encode(ramp, level=95, speed=10, bitspersample=10, primaries=9, transfer=PQ)
    else:
        file, options = io.BytesIO(), {"color_primaries": 9, "transfer_characteristics": PQ, "quality": 95}
        pillow_heif.encode("RGB;16", (192, 64), (ramp << 6).tobytes(), file, **options)
        data = file.getvalue()
    row = np.asarray(decode_first_frame(data))[32, :, 1]
    assert (row[0], row[-1]) == pytest.approx((76, 187), abs=2)
    assert len(set(row)) > 80  # 8-bit PQ has 49 levels in this range


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        ("JPEG", "RGB"),
        ("PNG", "RGBA"),
        ("PNG", "P"),
        ("WEBP", "RGB"),
        ("TIFF", "RGB"),
        ("AVIF", "RGBA"),
        ("HEIF", "RGB"),
    ],
)
def test_icc_profile_is_applied(format, mode):
    image = Image.new("RGB", (32, 32), (200, 30, 60)).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.info["icc_profile"] = BGR_PROFILE
    data = encode_image(image, format, icc_profile=BGR_PROFILE)
    assert decode_color(data) == pytest.approx((60, 30, 200), abs=3)

    opened = open_image(data)
    normalized = normalize_orientation_and_color(opened)
    assert normalized.convert("RGB").getpixel((4, 4)) == pytest.approx((60, 30, 200), abs=3)
    assert opened.convert("RGB").getpixel((4, 4)) == pytest.approx((200, 30, 60), abs=3)


@pytest.mark.parametrize("name", ["srgb", "displayp3", "adobergb"])
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_common_profiles_convert_as_in_little_cms(name, format):
    profile = imagecodecs.cms_profile(name)
    image = Image.fromarray(np.random.default_rng(1).integers(256, size=(200, 300, 4), dtype=np.uint8))
    expected = ImageCms.profileToProfile(image, io.BytesIO(profile), io.BytesIO(SRGB_PROFILE))
    decoded = decode_first_frame(encode_image(image, format, icc_profile=profile))
    assert abs(np.asarray(decoded, int) - expected).max() <= 2


def test_gray_icc_profile_leaves_alpha_unchanged():
    data = encode_image(
        Image.new("LA", (8, 8), (64, 64)), "PNG", icc_profile=imagecodecs.cms_profile("gray", gamma=1.0)
    )
    assert decode_first_frame(data).getpixel((4, 4)) == (137, 64)
