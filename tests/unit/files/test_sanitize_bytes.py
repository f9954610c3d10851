"""What reaches the output of `sanitize_bytes`, and what it may raise."""

import io
import multiprocessing
import struct
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, PngImagePlugin
from support.containers import Layer, build_apng, build_gif, build_png, build_webp
from support.images import (
    ANIMATED_FORMATS,
    FORMATS,
    PHOTO,
    build_sticker,
    compute_mean_error,
    decode_frames,
    encode_image,
    get_durations,
    open_image,
)

from pixward import Limits, PixwardError, Refused, sanitize_bytes, sanitize_file
from pixward.files import sanitize
from pixward.files.decode import open_source

SECRET = b"secret-payload-bytes"
SMALL_PHOTO = PHOTO.resize((48, 32))
PALETTE = np.array([[0, 0, 0, 0], [255, 0, 0, 255], [0, 255, 0, 128]], np.uint8)


def encode_animation(format, **options):
    first, *rest = [SMALL_PHOTO.rotate(angle) for angle in (0, 50, 100)]
    return encode_image(first, format, append_images=rest, **{"duration": 50} | options)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("format", FORMATS)
def test_format_size_and_appearance_are_kept(format, mode):
    data = encode_image(PHOTO.convert(mode), format)
    result = sanitize_bytes(data, keep_geometry=True)
    output = open_image(result.data)
    assert (output.format, output.size) == (format, PHOTO.size) == (result.report.format, result.report.size)
    assert result.media_type == {"HEIF": "image/heic"}.get(format, f"image/{format.lower()}")
    assert 0.2 < compute_mean_error(output, open_image(data)) < 6
    assert 28 < result.report.psnr < 55
    assert result.report.removed == {
        "GIF": ["palette order"],
        "BMP": ["palette order"] * (output.mode == "P"),
    }.get(format, [])


@pytest.mark.parametrize("format", FORMATS[1:])
def test_transparency_is_kept(format):
    data = encode_image(build_sticker(), format)
    [original], [output] = decode_frames(data), decode_frames(sanitize_bytes(data, keep_geometry=True).data)
    assert compute_mean_error(output.getchannel("A"), original.getchannel("A")) < 1
    assert compute_mean_error(output, original) < 5


@pytest.mark.parametrize("format", FORMATS)
def test_metadata_and_trailing_bytes_are_dropped_and_reported(format):
    exif, chunks = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x10E] = SECRET.decode()
    chunks.add_text("note", SECRET.decode())
    chunks.add(b"prIv", SECRET)
    options = {
        "exif": exif.tobytes(),
        "xmp": SECRET,
        "icc_profile": SECRET,
        "comment": SECRET,
        "pnginfo": chunks,
    }
    trailing_box = struct.pack(">I4s", 8 + len(SECRET), b"free") + SECRET
    result = sanitize_bytes(encode_image(SMALL_PHOTO, format, **options) + trailing_box)
    assert SECRET not in result.data
    assert not any(open_image(result.data).info.get(key) for key in [*options, "note"])
    assert ("names, dates or descriptions" in result.report.removed) == (format not in {"GIF", "BMP"})
    assert ("bytes after the end" in result.report.removed) == (format not in {"TIFF", "AVIF", "HEIF"})


def test_second_image_in_a_jpeg_is_dropped():
    result = sanitize_bytes(encode_image(SMALL_PHOTO, "MPO", append_images=[PHOTO]))
    assert len(decode_frames(result.data)) == 1
    assert "secondary images" in result.report.removed


def test_png_gamma_is_applied_before_conversion():
    data = build_png(np.full((32, 32, 3), 64, np.uint8), 2, (b"gAMA", (100_000).to_bytes(4)))
    assert open_image(sanitize_bytes(data, format="webp").data).getpixel((9, 9)) == pytest.approx(
        (137,) * 3, abs=2
    )


@pytest.mark.parametrize("output_format", ANIMATED_FORMATS)
@pytest.mark.parametrize("format", ANIMATED_FORMATS)
def test_animation_keeps_its_frames_and_speed(format, output_format):
    data = encode_animation(format, duration=[41, 102, 300])
    output = sanitize_bytes(data, format=output_format, keep_geometry=True).data
    assert get_durations(output) == [40, 100, 300]
    for original, frame in zip(decode_frames(data), decode_frames(output), strict=True):
        assert 0.1 < compute_mean_error(original, frame) < 7


@pytest.mark.parametrize("format", ANIMATED_FORMATS)
@pytest.mark.parametrize("play_count", [0, 1, 3])
def test_play_count_is_kept(format, play_count):
    converted = sanitize_bytes(encode_animation("PNG", loop=play_count), format=format).data
    assert open_source(sanitize_bytes(converted).data).play_count == play_count


def test_short_frames_keep_their_speed():
    data = encode_animation("WEBP", duration=14)
    assert get_durations(sanitize_bytes(data).data) == [14] * 3
    gif = sanitize_bytes(data, format="gif")
    assert sum(get_durations(gif.data)) in {30, 40}
    assert gif.report.frames == len(get_durations(gif.data))
    assert "frames shorter than 20 ms" in gif.report.removed


def test_identical_frames_with_long_delays_do_not_overflow():
    layers = [Layer(np.ones((8, 8), np.uint8), duration=400_000)] * 3
    assert get_durations(sanitize_bytes(build_gif((8, 8), PALETTE, layers)).data) == [400_000] * 3


@pytest.mark.parametrize("format", ANIMATED_FORMATS)
def test_sanitized_frames_are_not_accumulated(format, monkeypatch):
    references, live_counts = [], []

    class RecordingSanitizer(sanitize.FrameSanitizer):
        def __call__(self, frame):
            result = super().__call__(frame)
            references.extend([weakref.ref(frame), weakref.ref(result)])
            live_counts.append(sum(reference() is not None for reference in references))
            return result

    monkeypatch.setattr(sanitize, "FrameSanitizer", RecordingSanitizer)
    sanitize_bytes(
        encode_image(
            SMALL_PHOTO, format, append_images=list(map(SMALL_PHOTO.rotate, range(9, 180, 9))), duration=50
        )
    )
    assert len(live_counts) == 20
    assert max(live_counts) <= 6


def test_jpeg_compressed_tiff_stays_small():
    data = encode_image(PHOTO, "TIFF", compression="jpeg", quality=90)
    output = sanitize_bytes(data, keep_geometry=True).data
    assert len(output) <= 1.5 * len(data)
    assert compute_mean_error(open_image(output), PHOTO) < 6


def test_pages_keep_their_sizes():
    data = encode_image(SMALL_PHOTO, "TIFF", append_images=[PHOTO.convert("L").resize((50, 70))] * 3)
    assert [page.size for page in decode_frames(sanitize_bytes(data).data)] == [(48, 32), *[(50, 70)] * 3]
    with pytest.raises(Refused, match=r"4 frames\. Use format TIFF"):
        sanitize_bytes(data, format="jpg")


@pytest.mark.parametrize("output_format", ["JPEG", "PNG", "TIFF", "BMP"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP"])
def test_resolution_is_kept_rounded(format, output_format):
    output = sanitize_bytes(encode_image(SMALL_PHOTO, format, dpi=(144.2, 300)), format=output_format).data
    assert open_image(output).info["dpi"] == pytest.approx((144, 300), abs=0.02)


def test_resolution_follows_rotation_or_is_reported_as_removed():
    data = encode_image(SMALL_PHOTO, "TIFF", dpi=(204, 98), tiffinfo={0x112: 6})
    assert open_image(sanitize_bytes(data).data).info["dpi"] == (98, 204)
    assert sanitize_bytes(data, format="webp").report.removed == ["resolution"]


def test_max_size_scales_down_only():
    data = encode_image(PHOTO, "PNG", dpi=(300, 300))
    output = open_image(sanitize_bytes(data, max_size=96).data)
    assert (output.size, round(output.info["dpi"][0])) == ((96, 64), 150)
    assert sanitize_bytes(data, max_size=500).report.size == PHOTO.size


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF", "HEIF"])
def test_quality_sets_the_file_size(format):
    data = encode_image(PHOTO, "PNG")
    low, high = (len(sanitize_bytes(data, format=format, quality=quality).data) for quality in (20, 90))
    assert 2 * low < high


@pytest.mark.parametrize("quality", [1, 5, 30, 75, 90, 100])
def test_jpeg_gets_other_tables_and_grows_at_most_by_half(quality):
    data = encode_image(PHOTO, "JPEG", quality=quality, optimize=True, progressive=True)
    default, requested = (sanitize_bytes(data, quality=value).data for value in (None, quality))
    assert len(default) <= 1.5 * len(data)
    assert (
        open_image(default).quantization
        != open_image(data).quantization
        != open_image(requested).quantization
    )


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("PNG", "1", {}),
        ("PNG", "P", {}),
        ("PNG", "RGB", {}),
        ("GIF", "P", {}),
        ("TIFF", "1", {"compression": "group4"}),
        ("BMP", "P", {}),
        ("WEBP", "RGB", {"lossless": True}),
    ],
)
def test_graphic_keeps_its_mode_and_about_its_file_size(format, mode, options):
    page = Image.new("RGB", (400, 300), "white")
    for line in range(12):
        ImageDraw.Draw(page).text(
            (8 + line, 20 * line), f"{7**line} Sphinx of black quartz", "navy", font_size=16
        )
    data = encode_image(page.convert(mode, dither=Image.Dither.NONE), format, **options)
    output = sanitize_bytes(data).data
    assert open_image(output).mode == mode
    assert len(output) <= 1.5 * len(data) + 1000


def test_frame_too_large_for_the_output_format_is_refused():
    with pytest.raises(Refused, match="WEBP holds at most 16,383 per side"):
        sanitize_bytes(build_png(np.zeros((1, 20_000), np.uint8), 0), format="webp")


@settings(max_examples=80)
@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA"]),
    st.sampled_from(FORMATS),
    st.none() | st.integers(1, 100),
)
def test_any_size_and_mode_converts_to_any_format(size, mode, format, quality):
    data = encode_image(build_sticker().resize(size).convert(mode), "PNG")
    output = sanitize_bytes(data, format=format, quality=quality).data
    assert open_image(output).size == next(open_source(output).frames).image.size == size


@settings(max_examples=80)
@given(
    st.sampled_from([build_gif, build_apng, build_webp]),
    st.tuples(st.integers(1, 20), st.integers(1, 20)),
    st.lists(st.sampled_from([0, 1, 10, 11, 14, 20, 65_535]), min_size=1, max_size=4),
    st.sampled_from([0, 1, 2, 65_534, 65_535]),
    st.sampled_from(ANIMATED_FORMATS),
)
def test_any_timing_converts_to_any_animated_format(build, size, durations, count, format):
    layers = [Layer(np.full(size[::-1], duration % 3, np.uint8), duration=duration) for duration in durations]
    result = sanitize_bytes(build(size, PALETTE, layers, count), format=format)
    assert [frame.image.size for frame in open_source(result.data).frames] == [size] * result.report.frames


SAMPLES = [
    *(encode_image(SMALL_PHOTO, format) for format in FORMATS),
    *map(encode_animation, ANIMATED_FORMATS),
]


@pytest.mark.filterwarnings("ignore:::PIL")
@settings(max_examples=300)
@given(
    st.sampled_from(range(len(SAMPLES))),
    st.dictionaries(st.integers(0, 400), st.integers(0, 255), min_size=1, max_size=3),
    st.sampled_from([None, *FORMATS[:6]]),
)
def test_corrupt_file_is_sanitized_or_refused(index, replacements, format):
    data = bytearray(SAMPLES[index])
    for position, value in replacements.items():
        data[position] = value
    with suppress(Refused):
        result = sanitize_bytes(data, format=format, limits=Limits(pixels=10**5))
        assert open_image(result.data).format == result.report.format


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data", "in.png"),
        ("data", io.BytesIO()),
        ("format", "svg"),
        ("strength", "max"),
        ("quality", 0),
        ("quality", 0.8),
        ("max_size", 0),
    ],
)
def test_invalid_argument_is_not_a_refusal(name, value):
    with pytest.raises(PixwardError, match=name) as caught:
        sanitize_bytes(**{"data": SAMPLES[0], name: value})
    assert not isinstance(caught.value, Refused)


def test_sanitize_file_converts_by_extension(tmp_path):
    (tmp_path / "a.png").write_bytes(encode_image(Image.new("RGBA", (32, 32)), "PNG"))
    assert "transparency" in sanitize_file(tmp_path / "a.png", tmp_path / "a.jpg").removed
    output = open_image((tmp_path / "a.jpg").read_bytes())
    assert (output.format, output.getpixel((9, 9))) == ("JPEG", (255, 255, 255))


def test_sanitize_file_never_overwrites_its_source(tmp_path):
    (source := tmp_path / "a.jpg").write_bytes(SAMPLES[0])
    with pytest.raises(Refused, match="overwritten"):
        sanitize_file(source, tmp_path / ".." / tmp_path.name / "a.jpg")
    assert source.read_bytes() == SAMPLES[0]


def test_each_call_uses_new_randomness_and_strength_lowers_psnr():
    data = encode_image(PHOTO, "PNG")
    assert sanitize_bytes(data).data != sanitize_bytes(data).data
    light, strong = (sanitize_bytes(data, strength=strength).report.psnr for strength in ("light", "strong"))
    assert light > strong + 4


def test_concurrent_calls_return_their_own_results():
    sizes = [(40 + index, 30) for index in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(sanitize_bytes, [encode_image(PHOTO.resize(size), "PNG") for size in sizes])
    assert [open_image(result.data).size for result in results] == sizes


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="This system has no fork.")
def test_concurrent_first_calls_leave_the_host_unchanged_and_fork_safe():
    program = """
import multiprocessing, sys, threading, torch
from PIL import Image
from pixward import sanitize_bytes

def get_settings():
    return [*Image.ID], Image.MAX_IMAGE_PIXELS, torch.get_num_threads(), torch.is_grad_enabled()

def sanitize_data(data):
    return sanitize_bytes(data).data

Image.init()
data, settings = sys.stdin.buffer.read(), get_settings()
torch.manual_seed(1)
reference = torch.Generator().manual_seed(1)
threads = [threading.Thread(target=sanitize_data, args=[data]) for _ in range(4)]
for thread in threads:
    thread.start()
while any(thread.is_alive() for thread in threads):
    assert torch.equal(torch.rand(1000), torch.rand(1000, generator=reference))
assert get_settings() == settings
assert not {"lightning", "mlflow"} & set(sys.modules)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert len(set(pool.map_async(sanitize_data, [data, data], 1).get(60))) == 2
"""
    subprocess.run(
        [sys.executable, "-c", program], input=encode_image(PHOTO.resize((900, 600)), "PNG"), check=True
    )


def test_sanitizing_does_not_import_torch():
    program = (
        "import sys, pixward; pixward.sanitize_bytes(sys.stdin.buffer.read()); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], input=SAMPLES[0]).strip() == b"False"
