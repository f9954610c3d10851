import cv2
import numpy as np
import pytest
from PIL import Image
from support.frames import FLOWER, TEMPLE, compute_correlation, sample_block_bits, sanitize_pixels, to_pixels

from pixward.files.frames import FrameSanitizer
from pixward.sanitization import arrays, shrinkage
from pixward.sanitization.blocks import BlockOffsets

COLLAGE = np.tile(FLOWER[:224, :224], (3, 3, 1))
DIRECTIONS = {"luma": (1, 1, 1), "chroma": (1.4, -0.7, 0)}


def compute_block_means(plane, block_size):
    return cv2.resize(plane.astype(np.float32), None, None, 1 / block_size, 1 / block_size, cv2.INTER_AREA)


def compute_psnr(first, second):
    return 10 * np.log10(255**2 / np.square(first - second).mean())


@pytest.mark.parametrize("channel", DIRECTIONS)
@pytest.mark.parametrize("chip_size", [1, 4, 8, 16, 32])
def test_spread_spectrum_is_suppressed(channel, chip_size):
    signs = 2 * sample_block_bits(FLOWER.shape, chip_size) - 1
    containers = [to_pixels(FLOWER + sign * 3 * signs[..., None] * DIRECTIONS[channel]) for sign in (1, -1)]
    # The difference between opposite payloads under one seed is free of the photo's own interference.
    before = containers[0].astype(int) - containers[1]
    after = sanitize_pixels(containers[0]) - sanitize_pixels(containers[1])
    gain_before, gain_after = (
        (difference @ DIRECTIONS[channel] * signs).mean() for difference in (before, after)
    )
    assert abs(gain_after) < 0.15 * gain_before


@pytest.mark.parametrize("block_size", [8, 16, 32])
def test_quantized_block_means_are_at_chance(block_size):
    def read_bits(pixels):
        return (2 * compute_block_means(pixels.mean(2), block_size) / step).round() % 2

    step, means, accuracies = 10, compute_block_means(TEMPLE.mean(2), block_size), []
    for seed in range(4):
        bits = sample_block_bits(means.shape, 1, seed)
        offsets = step * ((means / step - bits / 2).round() + bits / 2) - means
        container = to_pixels(TEMPLE + offsets.repeat(block_size, 0).repeat(block_size, 1)[..., None])
        assert (read_bits(container) == bits).mean() > 0.9
        accuracies.append((read_bits(sanitize_pixels(container, seed=seed)) == bits).mean())
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("photo", [FLOWER, TEMPLE, COLLAGE], ids=["flower", "temple", "collage"])
def test_no_block_grid_is_found_in_a_clean_photo(photo):
    assert BlockOffsets.estimate(Image.fromarray(photo)) is None


@pytest.mark.parametrize("strength", ["light", "standard", "strong"])
@pytest.mark.parametrize("bit_count", [1, 2])
def test_low_bits_are_at_chance_without_the_warp(strength, bit_count):
    payload = np.random.default_rng(0).integers(2**bit_count, size=TEMPLE.shape, dtype=np.uint8)
    result = sanitize_pixels(TEMPLE >> bit_count << bit_count | payload, strength, keep_geometry=True)
    assert ((result ^ payload) >> (bit_count - 1) & 1).mean() == pytest.approx(0.5, abs=0.04)


def test_nyquist_carrier_is_removed_without_the_warp():
    carrier = (-1) ** np.arange(TEMPLE.shape[1]) * (2 * sample_block_bits(TEMPLE.shape, 64) - 1)
    result = sanitize_pixels(to_pixels(FLOWER + 3 * carrier[..., None]), keep_geometry=True)
    assert abs(((result - FLOWER).mean(2) * carrier).mean()) < 0.6


def test_green_magenta_watermark_is_removed_without_the_warp():
    pattern = np.sign(
        cv2.GaussianBlur(np.random.default_rng(0).standard_normal(TEMPLE.shape[:2]), (0, 0), 1.5)
    )
    result = sanitize_pixels(to_pixels(TEMPLE + 2 * pattern[..., None] * (-1, 1, -1)), keep_geometry=True)
    assert ((result - TEMPLE) @ (-0.25, 0.5, -0.25) * pattern).mean() < 0.6


@pytest.mark.parametrize(("strength", "keep_geometry"), [("light", False), ("standard", True)])
def test_geometry_is_kept_and_psnr_is_the_true_one(strength, keep_geometry):
    sanitizer = FrameSanitizer(strength, keep_geometry, seed=0)
    actual = compute_psnr(np.asarray(sanitizer(Image.fromarray(TEMPLE)), float), TEMPLE)
    assert actual > 35
    assert sanitizer.psnr == pytest.approx(actual, abs=0.7)


def test_psnr_leaves_the_warp_out():
    sanitizer = FrameSanitizer("standard", seed=0)
    result = np.asarray(sanitizer(Image.fromarray(TEMPLE)), float)
    [(box, warp)] = sanitizer.warps.items()
    reference = np.dstack(
        [warp.resample_transposed(plane, box, box).T for plane in cv2.split(np.float32(TEMPLE))]
    )
    assert compute_psnr(result, TEMPLE) < 25
    assert sanitizer.psnr == pytest.approx(compute_psnr(result, reference.clip(0, 255)), abs=1)


@pytest.mark.parametrize("keep_geometry", [False, True])
def test_gray_photo_in_rgb_stays_gray(keep_geometry):
    assert not np.ptp(sanitize_pixels(TEMPLE[..., [1, 1, 1]], keep_geometry=keep_geometry), axis=2).any()


def test_tiles_leave_no_seams(monkeypatch):
    # Each tile estimates its own noise floors. With those fixed, any difference comes from the margins.
    monkeypatch.setattr(shrinkage, "_estimate_quantiles", lambda *_: np.full((2, 3), 0.5))
    monkeypatch.setattr(shrinkage, "has_nyquist_peak", lambda _: False)
    monkeypatch.setattr(shrinkage, "_FINE_CHROMA_FACTOR", 0)
    monkeypatch.setattr(shrinkage, "_score_anomaly", lambda *_: 0)
    monkeypatch.setattr(arrays, "_TILE_SIZE", 1024)
    expected = sanitize_pixels(FLOWER)
    monkeypatch.setattr(arrays, "_TILE_SIZE", 128)
    errors = abs(sanitize_pixels(FLOWER) - expected)
    assert max(errors.mean((0, 2)).max(), errors.mean((1, 2)).max()) < 0.2


def test_calls_without_a_seed_differ():
    assert (sanitize_pixels(FLOWER, seed=None) != sanitize_pixels(FLOWER, seed=None)).any()


def test_palette_index_parity_is_at_chance():
    frame = Image.fromarray(TEMPLE).quantize(128)
    palette = np.array(frame.getpalette(), np.uint8).reshape(-1, 3)
    order = np.argsort(palette.astype(int).sum(1), stable=True)
    bits = sample_block_bits(TEMPLE.shape, 1)
    container = Image.fromarray((np.argsort(order)[np.asarray(frame)] & ~1 | bits).astype(np.uint8))
    container.putpalette(palette[order].tobytes())
    result = FrameSanitizer("standard", seed=0)(container)
    assert result.mode == "P"
    # The receiver maps each color back to its own palette.
    colors = np.array(result.getpalette()).reshape(-1, 1, 3)
    indices = np.square(colors - palette[order]).sum(2).argmin(1)[np.asarray(result)]
    assert abs(compute_correlation(indices & 1, bits)) < 0.02
