"""Differential test against headless Chromium. docs/formats.md explains each expected difference."""

import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from support import require_resource
from support.chromium import Chromium
from support.containers import build_png, generate_animation
from support.encoding import encode_images
from support.images import ANIMATED_FORMATS, PHOTO, compute_differences

from pixward import Refused, sanitize_bytes
from pixward.files.decode import open_source
from pixward.files.formats import FORMATS, detect_format
from pixward.files.timing import get_displayed_duration

MAX_DIFFERENCE = 2  # rounding in premultiplication and color conversion
MAX_MEAN_DIFFERENCE = 0.5  # for the files in APPROXIMATE
APPROXIMATE = ["*.avif", "*0g16.png"]  # chroma upsampling; 16-bit gray is reduced after its gamma
NOT_DISPLAYED = ["*.tif", "*.tiff", "*.dng", "*.heic", "*.heif", "jpeg_lossless.jpg"]
PARTLY_DISPLAYED = ["jpeg_missing_eoi.jpg"]
REFUSED = ["pngsuite/x*", "avif_small_ispe.avif", "raw_with_thumbnail.dng", "tiff_int8.tif"]


def list_sample_files():
    root = Path(os.environ.get("PIXWARD_TEST_DATA", "missing"))
    paths = sorted([*root.glob("formats/*/*.*"), *root.parent.glob("cases/*.*")])
    return [path for path in paths if not matches_any(path, ["*.md", "*LICENSE*", "*README*"])]


def matches_any(path, patterns):
    return any(path.match(pattern, case_sensitive=False) for pattern in patterns)


@pytest.fixture(scope="module")
def render():
    require_resource(shutil.which("chromium"), "Install chromium to run this.")
    with Chromium() as browser:
        yield lambda data: browser.render(data, FORMATS[detect_format(data)].media_type)


def compare_frames(frames, rendering):
    assert rendering.error is None
    assert [frame.size for frame in frames] == [frame.size for frame in rendering.frames]
    return list(map(compute_differences, frames, rendering.frames, strict=True))


def assert_same_rendering(data, render, is_approximate=False):
    source, rendering = open_source(data), render(data)
    for differences in compare_frames([frame.image for frame in source.frames], rendering):
        assert (
            differences.mean() <= MAX_MEAN_DIFFERENCE
            if is_approximate
            else differences.max() <= MAX_DIFFERENCE
        )
    if source.is_animated:
        assert source.durations == pytest.approx(rendering.durations, abs=1)
        assert source.play_count == rendering.play_count


def test_sample_files_are_available():
    paths = require_resource(list_sample_files(), "Set PIXWARD_TEST_DATA to the sample files to run this.")
    assert {path.parent.name for path in paths} >= {"cases", "pngsuite", "mixed"}


@pytest.mark.parametrize("path", list_sample_files(), ids=lambda path: path.name)
def test_sample_file_decodes_as_in_chromium(path, render):
    data = path.read_bytes()
    if matches_any(path, REFUSED):
        with pytest.raises(Refused):
            list(open_source(data).frames)
    elif matches_any(path, NOT_DISPLAYED):
        assert render(data).error
    elif matches_any(path, PARTLY_DISPLAYED):
        assert (
            compare_frames([next(open_source(data).frames).image], render(data))[0][:-32].max()
            <= MAX_DIFFERENCE
        )
    elif path.name == "avif_8064x5600.avif":  # too slow to transfer from the browser
        assert next(open_source(data).frames).image.size == (8064, 5600)
    else:
        assert_same_rendering(data, render, matches_any(path, APPROXIMATE))


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_generated_animation_decodes_as_in_chromium(format, seed, render):
    assert_same_rendering(generate_animation(format, seed), render)


@pytest.mark.parametrize(
    ("primaries", "transfer", "peak_nits"),
    [
        (1, 1, 0),
        (1, 8, 0),
        (5, 5, 0),
        (9, 14, 0),
        (12, 13, 0),
        (9, 18, 0),
        (9, 16, 0),
        (9, 16, 400),
        (9, 16, 4000),
    ],
)
def test_code_points_decode_as_in_chromium(primaries, transfer, peak_nits, render):
    light_level = [(b"cLLI", struct.pack(">2I", 10_000 * peak_nits, 10_000))] if peak_nits else []
    data = build_png(np.asarray(PHOTO), 2, (b"cICP", bytes([primaries, transfer, 0, 1])), *light_level)
    assert_same_rendering(data, render, is_approximate=True)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_chromium_displays_the_encoded_frames(format, seed, render):
    frames = [frame.image for frame in open_source(generate_animation(format, seed)).frames]
    for differences in compare_frames(frames, render(encode_images(frames, format))):
        assert differences.max() <= MAX_DIFFERENCE


@pytest.mark.parametrize(("color_count", "scale"), [(2, 1), (16, 1), (99, 8)])
def test_chromium_displays_a_compact_bmp(color_count, scale, render):
    image = PHOTO.quantize(color_count).resize((191 * scale, 31))
    [differences] = compare_frames([image], render(encode_images([image], "BMP", target_bytes=0)))
    assert differences.max() == 0


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("format", ANIMATED_FORMATS)
def test_chromium_plays_the_output_like_the_input(format, seed, render):
    data = generate_animation("PNG", seed)
    original, output = render(data), render(sanitize_bytes(data, format=format).data)
    assert output.play_count == original.play_count
    expected, actual = (
        sum(map(get_displayed_duration, rendering.durations)) for rendering in (original, output)
    )
    assert actual == pytest.approx(expected, rel=0.05)
