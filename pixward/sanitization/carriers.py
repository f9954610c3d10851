"""Carriers that alternate pixel by pixel, on which deep hiders write whole images."""

import cv2
import numpy as np

from pixward.sanitization.arrays import Array
from pixward.sanitization.gating import compute_energy, select_weak_detail

_NOTCH = np.array([1, -6, 15, 44, 15, -6, 1], np.float32) / 64  # has a zero at the Nyquist frequency
_MAX_CARRIER_ENERGY = 100  # anything stronger is a sharp edge
_SEGMENT_LENGTH, _MIN_SEGMENT_COUNT, _SAMPLE_COUNT = 16, 32, 4096
# The four highest frequencies of a segment's windowed Fourier transform.
_SPECTRUM_BASIS = np.fft.rfft(np.diag(np.hanning(_SEGMENT_LENGTH)))[:, -4:].astype(np.complex64, order="C")
_MIN_NYQUIST_EXCESS = 0.2  # in mean log magnitude


def has_nyquist_peak(plane: Array) -> bool:
    """Whether the spectrum rises toward the Nyquist frequency along either axis. A photo's falls."""
    for lines in (plane, plane.T):
        length = lines.shape[1] // _SEGMENT_LENGTH * _SEGMENT_LENGTH
        segments = lines[:: 1 + lines.size // _SAMPLE_COUNT, :length].reshape(-1, _SEGMENT_LENGTH)
        if len(segments) >= _MIN_SEGMENT_COUNT:
            spectra = (segments @ _SPECTRUM_BASIS.view(np.float32)).view(np.complex64)  # a faster product
            *lower, _, nyquist = np.log(abs(spectra) + 0.5).mean(0)
            if nyquist > max(lower) + _MIN_NYQUIST_EXCESS:
                return True
    return False


def estimate_carrier(plane: Array) -> Array:
    carrier = plane - cv2.sepFilter2D(plane, -1, _NOTCH, _NOTCH)
    return select_weak_detail(carrier, compute_energy(carrier), _MAX_CARRIER_ENERGY)
