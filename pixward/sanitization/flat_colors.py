"""The flat colors of a graphic, each of which absorbs the colors within a small tolerance of it."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pixward.sanitization.arrays import Array, compute_distance, pack_colors, unpack_colors

_MAX_CANDIDATE_COUNT = 256
_MAX_FLAT_COLOR_COUNT = 64
_MIN_FRACTION = 0.0005  # of the samples
_DOMINANT_FRACTION = 0.15  # of the samples: such a color is flat even inside a gradient
_MIN_NOISY_FRACTION = 0.01  # of the samples, for a color whose samples never equal their neighbors
_MIN_EXACT_FRACTION = 0.002  # of the samples
_MAX_EXACT_COLOR_COUNT = 8
_MIN_FLAT_AREA = np.ones((7, 7), np.uint8)


@dataclass(frozen=True)
class FlatColors:
    colors: Array  # K × C, the most frequent first
    exact_colors: Array  # those that fill areas with no noise at all, unlike a sky or a wall in a photo
    coverage: float  # the fraction of the samples that they absorb
    tolerance: int

    @classmethod
    def find(cls, samples: Array, tolerance: int) -> Self:
        """Find the isolated peaks in the color histogram of `samples`, a subsampled frame."""
        keys = pack_colors(samples)
        is_exact = (keys[1:, 1:] == keys[1:, :-1]) & (keys[1:, 1:] == keys[:-1, 1:])
        exact_keys = np.sort(keys[1:, 1:][is_exact])
        distinct_keys, counts = np.unique(keys, return_counts=True)
        order = np.argsort(-counts, stable=True)[:_MAX_CANDIDATE_COUNT]
        min_count = 1 if len(counts) <= _MAX_FLAT_COLOR_COUNT else max(4, _MIN_FRACTION * keys.size)
        keys, counts = distinct_keys[order], counts[order]
        exact_counts = np.searchsorted(exact_keys, keys, "right") - np.searchsorted(exact_keys, keys)
        candidates = unpack_colors(keys, samples.shape[2])
        distances = compute_distance(candidates[:_MAX_FLAT_COLOR_COUNT, None], candidates)

        sample_count = samples[..., 0].size
        # A rare color whose samples never equal their neighbors belongs to a photo or an antialiased edge.
        is_near = distances <= tolerance
        is_plausible = (is_near @ exact_counts > 1) | (is_near @ counts >= _MIN_NOISY_FRACTION * sample_count)
        is_eligible = (counts[: len(distances)] >= min_count) & (is_plausible | (min_count == 1))
        colors, exact_colors, is_absorbed = [], [], np.zeros(len(keys), bool)
        for index in np.flatnonzero(is_eligible):
            if is_absorbed[index]:
                continue
            is_dominant = bool(counts[index] >= _DOMINANT_FRACTION * sample_count)
            members = _compute_cluster_mask(candidates, counts, distances[index], tolerance, is_dominant)
            if members is None:
                continue
            members &= ~is_absorbed
            cluster, member_count = candidates[members].astype(int), counts[members].sum()
            colors.append(candidates[index].clip(cluster.max(0) - tolerance, cluster.min(0) + tolerance))
            if exact_counts[members].sum() >= max(member_count / 4, _MIN_EXACT_FRACTION * sample_count):
                exact_colors.append(colors[-1])
            is_absorbed |= members
        flat, exact = (
            np.array(found, np.uint8).reshape(-1, samples.shape[2]) for found in (colors, exact_colors)
        )
        return cls(flat, exact[:_MAX_EXACT_COLOR_COUNT], counts[is_absorbed].sum() / sample_count, tolerance)

    def snap_colors(self, colors: Array) -> tuple[Array, Array]:
        """N × C `colors` with each replaced by the flat color that absorbs it, and the mask of those."""
        result, is_flat = colors.copy(), np.zeros(len(colors), bool)
        for color in self.colors[::-1]:
            is_near = self.compute_absorbed_mask(colors[None], color)[0] > 0
            result[is_near], is_flat = color, is_flat | is_near
        return result, is_flat

    def flatten_exact_areas(self, pixels: Array) -> tuple[Array, Array]:
        """`pixels` with each area of an exact flat color set to that color, and the mask of those areas."""
        result, flat_mask = pixels.copy(), np.zeros(pixels.shape[:2], bool)
        for color in self.exact_colors:
            mask: Array = cv2.morphologyEx(
                self.compute_absorbed_mask(pixels, color), cv2.MORPH_OPEN, _MIN_FLAT_AREA
            )
            if mask.any():
                cv2.copyTo(np.tile(color, (1, mask.shape[1], 1)).repeat(len(mask), 0), mask, result)
                flat_mask |= mask > 0
        return result, flat_mask

    def compute_absorbed_mask(self, pixels: Array, color: Array) -> Array:
        """255 where `color` absorbs the pixel, and 0 elsewhere."""
        low, high = (tuple(int(value) + sign * self.tolerance for value in color) for sign in (-1, 1))
        return cv2.inRange(pixels, low, high)


def _compute_cluster_mask(
    colors: Array, counts: Array, distances: Array, tolerance: int, is_dominant: bool
) -> Array | None:
    """The mask of the `colors` that form a flat color with the one at distance 0, or None in a gradient."""
    inner, middle, outer = np.bincount((distances.astype(int) - 1).clip(0) // tolerance, counts, 3)[:3]
    if middle < inner / 4:
        return distances <= tolerance
    # A payload of ±tolerance leaves two peaks, twice the tolerance apart, and none between them.
    members = (distances <= 2 * tolerance) & (counts >= counts[distances == 0] / 8)
    if outer < (inner + middle) / 10 and np.ptp(colors[members], axis=0).max() <= 2 * tolerance:
        return members
    return distances <= tolerance if is_dominant else None
