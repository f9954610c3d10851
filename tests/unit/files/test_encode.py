"""Encoders, without the pixel stage between them and the decoders."""

import numpy as np
import pytest
from PIL import Image
from support.containers import generate_animation
from support.encoding import encode_images
from support.images import (
    PHOTO,
    build_sticker,
    compute_differences,
    compute_mean_error,
    decode_frames,
    open_image,
)

from pixward.files.decode import open_source
from pixward.files.palettes import convert_to_palette


def decode_all(data):
    return [frame.image for frame in open_source(data).frames]


def build_screencast(background, frame_count):
    frames = [background.convert("RGB") for _ in range(frame_count)]
    for index, frame in enumerate(frames):
        frame.paste("red", (5 * index, 9, 5 * index + 4, 13))
    return frames


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
@pytest.mark.parametrize("seed", range(12))
def test_lossless_animation_round_trip_is_exact(format, seed):
    frames = decode_all(generate_animation("GIF" if format == "GIF" else "PNG", seed))
    decoded = decode_all(encode_images(frames, format))
    assert [compute_mean_error(*pair) for pair in zip(frames, decoded, strict=True)] == [0] * 5


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_static_background_is_stored_once_and_does_not_flicker(format):
    frames = build_screencast(PHOTO, 20)
    data = encode_images(frames, format)
    assert len(data) < len(encode_images(frames[:2], format)) + 20 * 200
    assert len({frame.crop((0, 20, 192, 128)).tobytes() for frame in decode_frames(data)}) == 1


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF", "BMP"])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_lossless_still_round_trip_is_exact(format, mode):
    image = build_sticker().convert(mode)
    assert compute_mean_error(open_image(encode_images([image], format)), image) == 0


@pytest.mark.parametrize(
    ("color_count", "run_length", "max_bits_per_pixel"),
    [(2, 1, 1.2), (16, 1, 4.2), (99, 1, 8.3), (99, 300, 0.4)],
)
def test_palette_bmp_over_its_target_size_is_packed_or_run_length_coded(
    color_count, run_length, max_bits_per_pixel
):
    indices = np.random.default_rng(0).integers(color_count, size=(50, 601), dtype=np.uint8)
    image = Image.fromarray(indices.repeat(run_length, axis=1)[:, :601])
    image.putpalette(np.random.default_rng(0).bytes(768))
    data = encode_images([image], "BMP", target_bytes=0)
    assert compute_mean_error(open_image(data), image) == 0
    assert 8 * len(data) <= max_bits_per_pixel * indices.size


def test_tiled_heif_round_trip():
    image = PHOTO.resize((1031, 1025))
    assert compute_mean_error(*decode_all(encode_images([image], "HEIF")), image) < 2


def test_apng_is_indexed_until_its_colors_overflow():
    frames = build_screencast(PHOTO.quantize(100), 3)
    assert open_image(encode_images(frames, "PNG")).mode == "P"
    decoded = decode_all(encode_images([*frames, PHOTO], "PNG"))
    assert list(map(compute_mean_error, decoded, [*frames, PHOTO], strict=True)) == [0] * 4


def test_gif_frames_with_256_colors_each_are_exact():
    frames = [PHOTO.quantize(256), PHOTO.rotate(180).point(lambda level: level // 2).quantize(256)]
    assert list(
        map(compute_mean_error, decode_frames(encode_images(frames, "GIF")), frames, strict=True)
    ) == [0, 0]


def test_quantized_gif_keeps_a_flat_color_and_beats_an_octree():
    image = Image.new("RGB", (600, 400), (255, 254, 253))
    image.paste(PHOTO.resize((600, 300)))
    [decoded] = decode_frames(encode_images([image], "GIF"))
    assert decoded.getpixel((300, 350)) == (255, 254, 253, 255)
    octree = image.quantize(255, Image.Quantize.FASTOCTREE)
    assert compute_mean_error(decoded, image) < 0.95 * compute_mean_error(octree, image)


def test_quantized_gif_keeps_transparency_exactly():
    [decoded] = decode_frames(encode_images([build_sticker()], "GIF"))
    assert compute_differences(decoded, build_sticker())[..., 3].max() == 0
    assert compute_mean_error(decoded, build_sticker()) < 3


@pytest.mark.parametrize("format", ["PNG", "GIF", "TIFF", "BMP"])
def test_palette_order_and_unused_entries_do_not_reach_the_file(format):
    image = PHOTO.quantize(32)
    shuffled = image.remap_palette(np.random.default_rng(0).permutation(32).tolist())
    shuffled.putpalette(bytes(shuffled.getpalette()[:96]) + b"hidden")
    data = encode_images([image], format)
    assert data == encode_images([shuffled], format)
    assert open_image(data).mode == "P"
    assert compute_mean_error(open_image(data), image) == 0


@pytest.mark.parametrize("color_count", [1, 2, 256, 257])
def test_palette_conversion_is_exact(color_count):
    colors = np.random.default_rng(0).integers(1, 256, (color_count, 4), dtype=np.uint8)
    image = Image.fromarray(np.tile(colors, (300, 1, 1)))
    converted = convert_to_palette(image)
    assert converted.mode == ("P" if color_count <= 256 else "RGBA")
    assert converted.convert("RGBA").tobytes() == image.tobytes()
