"""Blind payload estimation in the bands of a Laplacian pyramid, on float32 planes Y or Y, Co, Cg.

Natural detail is sparse: most photos have areas with almost none. A payload covers the whole image, and so
raises the noise floor, a low quantile of the local energy. Detail near that floor is taken for payload.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from pixward.sanitization.arrays import Array
from pixward.sanitization.carriers import estimate_carrier, has_nyquist_peak
from pixward.sanitization.gating import compute_energy, multiply_upsampled, pool_product, select_weak_detail
from pixward.sanitization.settings import StrengthSettings


class _Band(NamedTuple):
    max_floors: tuple[float, float, float]  # for Y, Co and Cg: the amplitudes that a 38 dB payload explains
    anomaly_range: tuple[float, float]  # the excess Cg amplitudes at which the anomaly score is 0 and 1
    anomaly_weight: float  # low in the coarse bands, where a false positive would wash out colors
    has_decoy: bool


# Band 0, the finest, is three quarters of the work, and is only clipped.
_BANDS = {
    1: _Band((1.6, 1.3, 1.1), (0.35, 0.7), 1, True),
    2: _Band((1.2, 1.2, 1), (0.35, 0.7), 1, True),
    3: _Band((0, 1.2, 1), (0.35, 0.9), 0.3, False),
    4: _Band((0, 1.2, 0.9), (0.45, 1.2), 0.12, False),
}
BAND_COUNT = 1 + len(_BANDS)
_FLOOR_QUANTILE, _QUANTILE_SAMPLE_COUNT = 0.1, 2000
_CLIPPED_LEVELS = 5  # from black and white
# Photos have little green-magenta (Cg) detail: its floor is about these fractions of the Y and Co floors.
_NATURAL_CG_RATIOS = np.square([0.04, 0.3])
_SPREAD_RANGE = (1.55, 1.95)  # the median Cg amplitude over its floor, for the anomaly scores 1 and 0
# The limit for the finest chroma band rises by this factor with its median amplitude, above the natural one.
_FINE_CHROMA_FACTOR, _NATURAL_FINE_CHROMA = 10, 0.9
_MEDIAN_STRIDE = 9
_MIN_LUMA_ENERGY = 4  # regularizes each division by the energy of luma


@dataclass(frozen=True)
class PayloadEstimator:
    settings: StrengthSettings
    luma_shrinkage: float
    decoy_kernels: Array  # one 3 × 3 kernel for each band

    @classmethod
    def sample(cls, settings: StrengthSettings, is_warped: bool, generator: np.random.Generator) -> Self:
        kernels = generator.standard_normal((BAND_COUNT, 3, 3), np.float32)
        luma_shrinkage = settings.warped_luma_shrinkage if is_warped else settings.luma_shrinkage
        return cls(settings, luma_shrinkage, kernels - kernels.mean((1, 2), keepdims=True))

    def estimate_payload(
        self, planes: list[Array], bands: range, coarse_estimates: list[Array]
    ) -> list[Array]:
        """The payload in `bands` of `planes`, plus any `coarse_estimates`, which belong to the next band."""
        coarse_planes: list[Array] = [cv2.pyrDown(plane) for plane in planes]
        size = planes[0].shape[::-1]
        details: list[Array] = [cv2.pyrUp(coarse, dstsize=size) for coarse in coarse_planes]
        for plane, detail in zip(planes, details, strict=True):
            np.subtract(plane, detail, detail)
        if bands[0] == 0:
            # A carrier is clearest in Y or Cg, depending on the hider and the photo.
            estimates = self._estimate_finest_band(details, any(map(has_nyquist_peak, planes[::2])))
        else:
            estimates = self._estimate_band(details, coarse_planes[0], bands[0])
        if len(bands) > 1:
            coarse_estimates = self.estimate_payload(coarse_planes, bands[1:], coarse_estimates)
        for estimate, coarse in zip(estimates, coarse_estimates, strict=False):
            estimate += cv2.pyrUp(coarse, dstsize=size)
        return estimates

    def _estimate_finest_band(self, details: list[Array], has_carrier: bool) -> list[Array]:
        """Overwrites `details`."""
        for channel, (detail, limit) in enumerate(zip(details, self.settings.fine_limits, strict=False)):
            if channel > 0 and self.settings.anomaly_shrinkage:
                median = float(np.median(abs(detail[::_MEDIAN_STRIDE, ::_MEDIAN_STRIDE])))
                limit += _FINE_CHROMA_FACTOR * max(0, median - _NATURAL_FINE_CHROMA)
            if has_carrier:
                carrier = estimate_carrier(detail)
                np.add(carrier, (detail - carrier).clip(-limit, limit), detail)
            else:
                detail.clip(-limit, limit, detail)
        return details

    def _estimate_band(self, details: list[Array], brightness: Array, index: int) -> list[Array]:
        """The part of `details` that is taken for payload. Overwrites their chroma."""
        band, (luma, *chromas) = _BANDS[index], details
        luma_power = pool_product(luma, luma)
        # Chroma detail that is locally proportional to luma detail belongs to an edge, and is kept.
        denominator = cv2.blur(luma_power, (5, 5)) + _MIN_LUMA_ENERGY
        for chroma in chromas:
            chroma -= multiply_upsampled(luma, cv2.blur(pool_product(luma, chroma), (5, 5)) / denominator)
        energies = [cv2.blur(luma_power, (3, 3)), *map(compute_energy, chromas)]

        floors, medians = _estimate_quantiles(energies, brightness)
        anomaly = _score_anomaly(floors, medians, band) if chromas else 0
        # Without an anomaly, a floor above the maximum is texture: the higher it is, the less is removed.
        max_floors = np.square(band.max_floors[: len(floors)])
        floors = np.minimum(floors, np.maximum(max_floors**2 / floors.clip(1e-6), anomaly * max_floors))
        boost = anomaly * band.anomaly_weight * self.settings.anomaly_shrinkage
        thresholds = floors * [self.luma_shrinkage, *[self.settings.chroma_shrinkage + boost] * len(chromas)]

        estimates = list(map(select_weak_detail, details, energies, thresholds.tolist(), strict=True))
        if anomaly and band.has_decoy and self.settings.decoy_gain:
            amplitude = float(anomaly * self.settings.decoy_gain * floors[2] ** 0.5)
            estimates[2] += amplitude * _create_decoy(luma, energies[0], self.decoy_kernels[index])
        return estimates


def _create_decoy(luma: Array, energy: Array, kernel: Array) -> Array:
    """A pattern of unit variance that follows the luma detail through a random `kernel`.

    Learned watermarks encode their bits in how chroma lines up with luma over the whole image, so
    independent noise would average out. The decoy replaces the watermark that was removed.
    """
    pattern = cv2.filter2D(multiply_upsampled(luma, (energy + _MIN_LUMA_ENERGY) ** -0.5), -1, kernel)
    result: Array = pattern / max(float(pattern.std()), 0.1)
    return result


def _estimate_quantiles(energies: list[Array], brightness: Array) -> Array:
    """The noise floor and the median of each channel, without the clipped areas, which hold no payload."""
    stride = max(1, round((brightness.size / _QUANTILE_SAMPLE_COUNT) ** 0.5))
    is_unclipped = abs(brightness[::stride, ::stride] - 127.5) < 127.5 - _CLIPPED_LEVELS
    if not is_unclipped.any():
        return np.zeros((2, len(energies)))
    samples = np.sort([energy[::stride, ::stride][is_unclipped] for energy in energies])
    indices = [int(quantile * samples.shape[1]) for quantile in (_FLOOR_QUANTILE, 0.5)]
    return samples[:, indices].T.astype(np.float64).clip(0)


def _score_anomaly(floors: Array, medians: Array, band: _Band) -> float:
    """From 0 to 1: whether Cg detail is both stronger and more uniform than it is in photos."""
    excess = max(0, floors[2] - _NATURAL_CG_RATIOS @ floors[:2]) ** 0.5
    spread = (medians[2] / max(floors[2], 1e-6)) ** 0.5
    return float(np.interp(excess, band.anomaly_range, (0, 1)) * np.interp(spread, _SPREAD_RANGE, (1, 0)))
