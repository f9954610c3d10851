"""Position-dependent modulations of square chips of one YCbCr channel, and a keyed repetition code."""

import math

import cv2
import numpy as np

from pixward.sanitization.arrays import Array

BIT_COUNT = 32
_RMS_ERROR = 3.1  # in 8-bit levels: 38.3 dB before rounding
# For each channel: the weights that read it from RGB, and the RGB change that adds 1 to it alone.
CHANNELS = {
    "Y": ((0.299, 0.587, 0.114), (1, 1, 1)),
    "Cb": ((-0.169, -0.331, 0.5), (0, -0.344, 1.772)),
    "Cr": ((0.5, -0.419, -0.081), (1.402, -0.714, 0)),
}


class RepetitionCode:
    """Assigns each chip to a random payload bit, and multiplies that bit by a random key sign."""

    def __init__(self, shape: tuple[int, ...], seed: int) -> None:
        generator = np.random.default_rng(seed)
        self.bits = generator.choice([-1, 1], BIT_COUNT)
        self.bit_indices = generator.permutation(math.prod(shape)).reshape(shape) % BIT_COUNT
        self.key = generator.choice(np.array([-1, 1], np.float32), shape)
        self.symbols = (self.key * self.bits[self.bit_indices]).astype(np.float32)

    def compute_accuracy(self, received: Array) -> float:
        votes = np.bincount(self.bit_indices.ravel(), (received * self.key).ravel(), BIT_COUNT)
        return float((np.sign(votes) * self.bits + 1).mean() / 2)


def estimate_capacity(sent: Array, received: Array) -> float:
    """Bits in all chips, as a Gaussian channel with the correlation of the two. At most 1 for each chip."""
    correlation = np.corrcoef(sent.ravel(), received.ravel())[0, 1] if received.std() else 0
    return received.size * min(1, -0.5 * math.log2(max(1 - correlation**2, 1e-9)))


class ChipModulation:
    def __init__(self, channel: str, chip_size: int) -> None:
        self.weights, self.direction = np.array(CHANNELS[channel], np.float32)
        self.chip_size = chip_size
        self.amplitude = _RMS_ERROR / np.sqrt(np.square(self.direction).mean())

    def get_shape(self, pixels: Array) -> tuple[int, ...]:
        return pixels.shape[0] // self.chip_size, pixels.shape[1] // self.chip_size

    def compute_means(self, pixels: Array) -> Array:
        rows, columns = self.get_shape(pixels)
        plane = pixels[: rows * self.chip_size, : columns * self.chip_size] @ self.weights
        return cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_AREA)

    def expand_chips(self, offsets: Array) -> Array:
        return offsets.repeat(self.chip_size, 0).repeat(self.chip_size, 1)

    def add_offsets(self, pixels: Array, offsets: Array) -> Array:
        plane, result = self.expand_chips(offsets), pixels.astype(np.float32)
        result[: plane.shape[0], : plane.shape[1]] += plane[..., None] * self.direction
        return result.round().clip(0, 255).astype(np.uint8)


class SpreadSpectrum(ChipModulation):
    """Adds ±amplitude to each chip. The receiver subtracts the neighbors' mean and clips outliers."""

    def embed(self, pixels: Array, symbols: Array) -> Array:
        return self.add_offsets(pixels, self.amplitude * symbols)

    def receive(self, pixels: Array) -> Array:
        means = self.compute_means(pixels)
        return (means - cv2.blur(means, (3, 3))).clip(-self.amplitude, self.amplitude)


class SmoothSpreadSpectrum(SpreadSpectrum):
    """Its chips have no sharp edges, from which the sanitizer could measure them."""

    def expand_chips(self, offsets: Array) -> Array:
        plane = cv2.GaussianBlur(super().expand_chips(offsets), (0, 0), self.chip_size / 6)
        return plane * (offsets.std() / plane.std())


class BlockMean(ChipModulation):
    """Quantization index modulation of each block's mean."""

    @property
    def step(self) -> float:
        return self.amplitude * 12**0.5

    def embed(self, pixels: Array, symbols: Array) -> Array:
        means, phase = self.compute_means(pixels), (symbols < 0) / 2
        return self.add_offsets(pixels, self.step * (np.round(means / self.step - phase) + phase) - means)

    def receive(self, pixels: Array) -> Array:
        return np.cos(2 * np.pi * self.compute_means(pixels) / self.step)
