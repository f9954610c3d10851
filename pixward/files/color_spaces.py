"""Color spaces given by primaries and a transfer function, and their conversion to linear sRGB."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating]
type Chromaticities = tuple[float, ...]  # x and y of white, red, green and blue
type Transfer = Literal["srgb", "pq", "hlg"] | float  # a float is the exponent of a power function

_D65 = (0.3127, 0.329)
_SRGB_PRIMARIES = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_SMPTE_170_PRIMARIES = (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)
# The code points of ITU-T H.273. Any other is displayed as sRGB.
_PRIMARIES: dict[int, Chromaticities] = {
    4: (0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: _SMPTE_170_PRIMARIES,
    7: _SMPTE_170_PRIMARIES,
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_TRANSFERS: dict[int, Transfer] = {4: 2.2, 5: 2.8, 8: 1.0, 16: "pq", 17: 2.6, 18: "hlg"}
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])

_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_DEFAULT_PEAK_NITS = 1000
_BT2020_LUMA = np.array([0.2627, 0.678, 0.0593], np.float32)
_HIGHLIGHT_CONTRAST = 0.65  # position of the Bézier control point along the tangent at reference white


@dataclass(frozen=True)
class ColorSpace:
    primaries: Chromaticities = _SRGB_PRIMARIES
    transfer: Transfer = "srgb"
    peak_nits: int = _DEFAULT_PEAK_NITS

    @classmethod
    def from_code_points(cls, primaries: int, transfer: int, peak_nits: int = 0) -> Self:
        """`peak_nits` is the maximum content light level of a PQ image, or 0 if it is unknown."""
        function = _TRANSFERS.get(transfer, "srgb")
        peak_nits = peak_nits if function == "pq" and 0 < peak_nits <= 10_000 else _DEFAULT_PEAK_NITS
        return cls(_PRIMARIES.get(primaries, _SRGB_PRIMARIES), function, peak_nits)

    @property
    def is_hdr(self) -> bool:
        return self.transfer in {"pq", "hlg"}

    @cached_property
    def matrix(self) -> Floats | None:
        """From its linear RGB to linear sRGB. None for the identity and for degenerate primaries."""
        try:
            with np.errstate(all="raise"):
                matrix = np.linalg.solve(
                    _compute_cone_matrix(_SRGB_PRIMARIES), _compute_cone_matrix(self.primaries)
                )
        except np.linalg.LinAlgError, FloatingPointError:
            return None
        return None if np.allclose(matrix, np.eye(3), atol=1e-3) else matrix.astype(np.float32)

    def linearize(self, signal: Floats) -> Floats:
        """Invert the transfer function on values in [0, 1]. For PQ, 1 is reference white."""
        match self.transfer:
            case "srgb":
                return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
            case "pq":  # SMPTE ST 2084
                root = signal ** (1 / 78.84375)
                ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
                return np.asarray(ratio ** (1 / 0.1593017578125) * 10_000 / _REFERENCE_WHITE_NITS)
            case "hlg":  # ITU-R BT.2100
                highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
                return np.where(signal <= 0.5, signal**2 / 3, highlights)
            case exponent:
                return signal**exponent

    def convert_hdr(self, pixels: Floats) -> Floats:
        """Tone-map linearized pixels, with 1 or 3 channels in the last axis, to linear sRGB."""
        is_gray = pixels.shape[-1] == 1
        if self.transfer == "hlg":  # the BT.2100 OOTF, with a system gamma of 1.2
            luma = pixels if is_gray else (pixels @ _BT2020_LUMA)[..., None]
            pixels = pixels * (luma**0.2 * (self.peak_nits / _REFERENCE_WHITE_NITS))
        brightest = np.maximum.reduce(np.unstack(pixels, axis=-1))
        pixels = pixels * self._compute_tone_gain(brightest)[..., None]
        return pixels if is_gray or self.matrix is None else pixels @ self.matrix.T

    def _compute_tone_gain(self, brightness: Floats) -> Floats:
        """The gain of a tone curve that reproduces Chromium's on an SDR display.

        It is linear up to reference white, then follows a quadratic Bézier curve that maps the peak to 1.
        """
        peak = max(self.peak_nits / _REFERENCE_WHITE_NITS, 1)
        white = 1 - 0.5 * min(np.log(peak) / np.log(_DEFAULT_PEAK_NITS / _REFERENCE_WHITE_NITS), 1)
        control = 1 + _HIGHLIGHT_CONTRAST * (1 / white - 1)
        t = np.linspace(0, 1, 64)
        weights = np.stack([(1 - t) ** 2, 2 * t * (1 - t), t**2], axis=1)
        inputs, outputs = weights @ [1, control, peak], weights @ [white, white * control, 1]
        highlights = np.maximum(brightness, 1)
        return np.asarray(np.interp(highlights, inputs, outputs) / highlights, np.float32)


SRGB = ColorSpace()
DISPLAY_P3 = ColorSpace(_PRIMARIES[12])


def _compute_cone_matrix(chromaticities: Chromaticities) -> Floats:
    """From linear RGB to Bradford cone responses, scaled so that white is (1, 1, 1)."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    responses = _BRADFORD @ np.stack([x, y, 1 - x - y])
    white, primaries = responses[:, 0], responses[:, 1:]
    return np.asarray(primaries * np.linalg.solve(primaries, white) / white[:, None])
