"""Frames for the tests of the pixel stage, and a seeded call of it."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_image

from pixward.files.frames import FrameSanitizer

FLOWER = load_sample_image("flower.jpg")[:416]
TEMPLE = load_sample_image("china.jpg")[:416]


def sanitize_pixels(pixels, strength="standard", keep_geometry=False, seed=0):
    """`pixels` is an array or a Pillow image. The result is an array of signed integers."""
    frame = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    return np.asarray(FrameSanitizer(strength, keep_geometry, seed=seed)(frame)).astype(int)


def draw_text_page(ink, paper, mode="RGB", size=(384, 256), font_size=12):
    page = Image.new(mode, size, paper)
    for top in range(8, size[1] // 2, font_size + 2):
        line = f"{top} Sphinx of black quartz, judge my vow. " * 2
        ImageDraw.Draw(page).text((8, top), line[: 600 // font_size], ink, ImageFont.load_default(font_size))
    return page


def sample_block_bits(shape, block_size, seed=0):
    """0 or 1 for each pixel, constant over square blocks."""
    rows, columns = (-(-length // block_size) for length in shape[:2])
    bits = np.random.default_rng(seed).permutation(rows * columns).reshape(rows, columns) % 2
    return bits.repeat(block_size, 0).repeat(block_size, 1)[: shape[0], : shape[1]]


def compute_correlation(first, second):
    """0 if either is constant."""
    return np.corrcoef(first.ravel(), second.ravel())[0, 1] if np.ptp(first) and np.ptp(second) else 0


def to_pixels(values):
    return values.round().clip(0, 255).astype(np.uint8)
