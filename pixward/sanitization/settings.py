"""The parameters of each strength. They were tuned on CID22 photos."""

from dataclasses import dataclass, replace
from typing import Literal

from pixward.errors import PixwardError

type Strength = Literal["light", "standard", "strong"]


@dataclass(frozen=True)
class StrengthSettings:
    """Amplitudes are in 8-bit levels.

    Attributes:
        warp: Whether photos are warped.
        cancel_blocks: Whether offsets on a grid of large blocks are estimated and subtracted.
        luma_shrinkage: The energy below which luma detail is removed, as a multiple of its noise floor.
        warped_luma_shrinkage: Replaces it under the warp, where grain and faint texture can stay.
        chroma_shrinkage: The same for chroma.
        anomaly_shrinkage: Added to `chroma_shrinkage` in a band whose noise floor is anomalous.
        fine_limits: For Y, Co and Cg, the amplitude that is removed from the finest band.
        decoy_gain: The amplitude of the decoy pattern in an anomalous band, over that of its floor.
        luma_drift: The limit of the random low-frequency offset of luma.
        chroma_drift: The same for chroma.
        flat_tolerance: The largest change of a pixel of a graphic.
    """

    warp: bool
    cancel_blocks: bool
    luma_shrinkage: float
    warped_luma_shrinkage: float
    chroma_shrinkage: float
    anomaly_shrinkage: float
    fine_limits: tuple[float, float, float]
    decoy_gain: float
    luma_drift: float
    chroma_drift: float
    flat_tolerance: int


_STANDARD = StrengthSettings(
    warp=True,
    cancel_blocks=True,
    luma_shrinkage=2,
    warped_luma_shrinkage=0.6,
    chroma_shrinkage=3,
    anomaly_shrinkage=50,
    fine_limits=(0.35, 2.5, 2.5),
    decoy_gain=1,
    luma_drift=4.5,
    chroma_drift=2.5,
    flat_tolerance=2,
)
_SETTINGS = {
    "light": replace(
        _STANDARD,
        warp=False,
        cancel_blocks=False,
        luma_shrinkage=0.6,
        chroma_shrinkage=2,
        anomaly_shrinkage=0,
        fine_limits=(0.35, 0.7, 0.7),
        decoy_gain=0,
        luma_drift=2,
        chroma_drift=1,
    ),
    "standard": _STANDARD,
    "strong": replace(
        _STANDARD,
        luma_shrinkage=6,
        warped_luma_shrinkage=4,
        chroma_shrinkage=40,
        anomaly_shrinkage=200,
        fine_limits=(2.5, 10, 10),
        decoy_gain=1.5,
        luma_drift=6,
        chroma_drift=3.5,
        flat_tolerance=4,
    ),
}


def get_settings(strength: Strength) -> StrengthSettings:
    if strength not in _SETTINGS:
        raise PixwardError(f"strength must be one of {', '.join(_SETTINGS)}, got {strength!r}.")
    return _SETTINGS[strength]
