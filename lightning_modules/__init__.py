"""One LightningModule for each training objective, and an optimizer."""

from lightning_modules.base import NetworkModule
from lightning_modules.classifier import ClassifierModule
from lightning_modules.detector import DetectorModule
from lightning_modules.fine_tuning import FineTuningModule
from lightning_modules.hider import HiderModule
from lightning_modules.muon import Muon
from lightning_modules.pyramid import PyramidModule
from lightning_modules.sanitizer import SanitizerModule

__all__ = [
    "ClassifierModule",
    "DetectorModule",
    "FineTuningModule",
    "HiderModule",
    "Muon",
    "NetworkModule",
    "PyramidModule",
    "SanitizerModule",
]
