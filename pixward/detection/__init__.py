"""Detection, written once: training, `Guard` and the white-box attacks all wrap these modules."""

from pixward.detection.baselines import ExtraClassDetector, PixelDetector
from pixward.detection.detector import Detector, ViewDetector, compute_threshold
from pixward.detection.features import Agreement, NoiseLevels, RankedLogProbabilities, RawLogits, SoftmaxShift
from pixward.detection.views import ShiftsAndRotations, Squeezes, View, Warps

__all__ = [
    "Agreement",
    "Detector",
    "ExtraClassDetector",
    "NoiseLevels",
    "PixelDetector",
    "RankedLogProbabilities",
    "RawLogits",
    "ShiftsAndRotations",
    "SoftmaxShift",
    "Squeezes",
    "View",
    "ViewDetector",
    "Warps",
    "compute_threshold",
]
