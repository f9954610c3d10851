import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter
from support.frames import (
    TEMPLE,
    compute_correlation,
    draw_text_page,
    sample_block_bits,
    sanitize_pixels,
    to_pixels,
)
from support.images import build_sticker, encode_image, open_image

from pixward import sanitize_bytes
from pixward.files.frames import FrameSanitizer


@pytest.mark.parametrize(
    ("ink", "paper"), [("black", "white"), ("red", "white"), ("#aaa", "white"), ("#ddd", "#202028")]
)
def test_text_page_changes_by_at_most_two_levels_and_does_not_grow(ink, paper):
    page = draw_text_page(ink, paper)
    errors = abs(sanitize_pixels(page) - page)
    assert errors.max() <= 2
    assert not errors[160:].any()
    data = encode_image(page, "PNG")
    assert len(sanitize_bytes(data).data) <= 1.5 * len(data)


@pytest.mark.parametrize("quality", [60, 90])
def test_text_page_with_jpeg_noise_is_not_warped(quality):
    page = open_image(encode_image(draw_text_page("#333", "#f0f0f0"), "JPEG", quality=quality))
    assert abs(sanitize_pixels(page) - page).max() <= 2


def test_low_bits_of_antialiased_edges_are_dropped():
    page = np.asarray(draw_text_page("black", "white", "L"))
    first, second = (page & 254 | sample_block_bits(page.shape, 1, seed).astype(np.uint8) for seed in (0, 1))
    is_edge = (page > 40) & (page < 215)
    assert (sanitize_pixels(first) == sanitize_pixels(second))[is_edge].all()


@pytest.mark.parametrize("block_size", [1, 2, 8, 64])
@pytest.mark.parametrize("levels", [(0, 1), (0, 2), (-2, 2)])
def test_steps_in_flat_areas_are_removed(block_size, levels):
    page = np.array(draw_text_page("black", (230, 240, 250)), int)
    page[128:, 192:] = 40, 90, 160
    container = to_pixels(page + np.array(levels)[sample_block_bits(page.shape, block_size), None])
    result = sanitize_pixels(container)
    assert abs(result - container).max() <= 2
    assert not np.ptp(result[150:, :192], axis=(0, 1)).any()
    assert not np.ptp(result[150:, 192:], axis=(0, 1)).any()


def test_text_two_levels_off_its_background_is_removed():
    assert not np.ptp(sanitize_pixels(draw_text_page("#cacaca", "#c8c8c8", font_size=30)))


def test_soft_shadow_stays_soft():
    shadow = Image.new("L", (384, 256), 250)
    ImageDraw.Draw(shadow).rectangle((100, 80, 280, 170), 190)
    shadow = shadow.filter(ImageFilter.GaussianBlur(20))
    result = sanitize_pixels(shadow)
    assert abs(result - shadow).max() <= 2
    assert abs(np.diff(result)).max() <= 3


def test_pixel_art_is_unchanged():
    generator = np.random.default_rng(0)
    art = generator.integers(256, size=(6, 3), dtype=np.uint8)[generator.integers(6, size=(16, 16))]
    assert (sanitize_pixels(art) == art).all()


def test_photo_in_a_screenshot_is_warped_and_its_surroundings_are_not():
    page = draw_text_page("black", "white", size=(640, 600))
    page.paste(Image.fromarray(TEMPLE[150:400, :400]), (101, 333))
    sanitizer = FrameSanitizer("standard", seed=0)
    errors = abs(np.asarray(sanitizer(page), int) - page)
    assert [*sanitizer.warps] == [(101, 333, 501, 583)]
    assert errors[333:583, 101:501].mean() > 10
    errors[333:583, 101:501] = 0
    assert errors.max() <= 2


def test_grid_of_many_small_photos_is_warped_as_one():
    cell = np.pad(TEMPLE[300:364, 400:464], [(24, 24), (24, 24), (0, 0)], constant_values=255)
    sanitizer = FrameSanitizer("standard")
    for count, expected_box_count in [(2, 4), (7, 1)]:
        sanitizer(Image.fromarray(np.tile(cell, (count, count, 1))))
        assert len(sanitizer.warps) == expected_box_count


def test_caption_in_a_photo_stays_flat_and_sharp():
    caption = np.asarray(draw_text_page("white", (30, 90, 160), size=(384, 160), font_size=16))
    photo = TEMPLE.copy()
    photo[128:288, 128:512] = caption
    photo[230:288, 128:512] += sample_block_bits((58, 384), 16).astype(np.uint8)[..., None] * 2
    result = sanitize_pixels(photo)
    assert not np.ptp(result[232:275, 145:495], axis=(0, 1)).any()
    assert abs(result[250, 300] - (30, 90, 160)).max() <= 2
    assert (
        np.diff(result[140:215, 140:500], axis=1).std()
        > 0.85 * np.diff(np.int16(caption[12:87, 12:372]), axis=1).std()
    )


def test_near_duplicate_palette_entries_are_merged():
    shapes = sample_block_bits((128, 128), 32, seed=1)
    frame = Image.fromarray((2 * shapes + sample_block_bits((128, 128), 1)).astype(np.uint8))
    frame.putpalette([200, 30, 30, 201, 30, 31, 0, 0, 90, 0, 0, 90])
    result = FrameSanitizer("standard")(frame)
    assert result.mode == "P"
    assert (np.asarray(result) == 1 - shapes).all()


@pytest.mark.parametrize("cell_size", [1, 2])
@pytest.mark.parametrize("levels", [(0, 255), (120, 130), (252, 255)])
@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_fine_alpha_patterns_are_at_chance(cell_size, levels, mode):
    bits = sample_block_bits((192, 256), cell_size)
    frame = Image.fromarray(bits.astype(np.uint8))
    frame.putpalette([value for alpha in levels for value in (255, 255, 255, alpha)], "RGBA")
    result = np.asarray(FrameSanitizer("standard", seed=0)(frame.convert(mode)).convert("RGBA"))
    assert all(abs(compute_correlation(result[..., channel], bits)) < 0.1 for channel in range(4))


def test_text_in_alpha_is_kept():
    frame = Image.new("RGBA", (384, 256), (200, 40, 90))
    frame.putalpha(alpha := draw_text_page(255, 0, "L", font_size=11))
    assert abs(sanitize_pixels(frame)[..., 3] - alpha).max() <= 6


@pytest.mark.parametrize("is_gradient", [False, True])
def test_hard_alpha_edge_is_kept(is_gradient):
    sticker = build_sticker()
    if is_gradient:
        sticker = Image.merge(
            "LA", [Image.linear_gradient("L").resize(sticker.size), sticker.getchannel("A")]
        )
    assert (sanitize_pixels(sticker, keep_geometry=True)[..., -1] == sticker.getchannel("A")).all()


def test_color_under_transparency_and_low_bits_of_alpha_are_dropped():
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 4), dtype=np.uint8)
    noise[:, :32, 3] &= 3
    noise[:, 32:, 3] |= 252
    result = sanitize_pixels(noise)
    assert not result[:, :32].any()
    assert (result[:, 32:, 3] == 255).all()


@pytest.mark.parametrize("keep_geometry", [False, True])
def test_block_parity_of_a_bilevel_image_is_at_chance(keep_geometry):
    page = np.asarray(draw_text_page(0, 255, "L", (768, 1024), font_size=28))[:512] > 127
    blocks = page.reshape(32, 16, 48, 16).swapaxes(1, 2).copy()
    positions = np.argwhere(blocks.any((2, 3)) & ~blocks.all((2, 3)))
    generator = np.random.default_rng(0)
    bits = generator.integers(2, size=len(positions))
    for position, bit in zip(positions, bits, strict=True):
        block = blocks[*position]
        edges = np.argwhere(block != np.roll(block, 1, 0))
        block[*generator.choice(edges if len(edges) else [(0, 0)])] ^= block.sum() % 2 != bit
    container = blocks.swapaxes(1, 2).reshape(page.shape)
    result = FrameSanitizer("standard", keep_geometry, seed=0)(Image.fromarray(container))
    parities = np.asarray(result).reshape(32, 16, 48, 16).sum((1, 3))[*positions.T] % 2
    assert result.mode == "1"
    assert (parities == bits).mean() == pytest.approx(0.5, abs=0.1)
    assert np.asarray(result).mean() == pytest.approx(page.mean(), abs=0.005)


@pytest.mark.parametrize("module_size", [1, 2, 6])
def test_bilevel_matrix_code_keeps_every_module(module_size):
    modules = np.pad(sample_block_bits((57, 57), 1), 4, constant_values=1) > 0
    code = modules.repeat(module_size, 0).repeat(module_size, 1)
    assert (sanitize_pixels(code, keep_geometry=True) == code).all()


@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_static_background_of_an_animation_stays_static(mode):
    background = Image.fromarray(TEMPLE[100:356, :384]).quantize(100).convert("RGB")
    sanitizer, results = FrameSanitizer("standard", is_animated=True, seed=0), []
    for left in (40, 80):
        frame = background.copy()
        frame.paste("red", (left, 100, left + 30, 130))
        results.append(np.asarray(sanitizer(frame.quantize() if mode == "P" else frame).convert("RGB")))
    is_changed = (results[0] != results[1]).any(2)
    assert is_changed[110:120, 90:100].all()
    is_changed[90:140, 30:120] = False
    assert not is_changed.any()


@given(
    st.sampled_from([1, 2, 3, 4, 20, 130]),
    st.sampled_from([1, 2, 3, 4, 40, 130]),
    st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA"]),
)
def test_size_and_mode_are_kept(width, height, mode):
    frame = build_sticker().resize((width, height)).convert(mode)
    result = FrameSanitizer("standard", seed=0)(frame)
    assert (result.size, result.mode) == (frame.size, mode)
