"""Evasion attacks. Each is called as `attack(model, images, labels, targets=None)` and returns a `Result`.

The Lightning callbacks that run them are in `attacks.callbacks`, which this package does not import.
"""

from attacks.adaptive import Adaptive
from attacks.apgd import APGD
from attacks.base import Attack, Result
from attacks.budget_search import COMPONENT_NAMES, BudgetResult, Progress
from attacks.carlini_wagner import CarliniWagner
from attacks.ensemble import Ensemble
from attacks.fast_l2 import FastL2
from attacks.gradient_sign import FGSM, PGD
from attacks.informed import INFORMED_COMPONENT_NAMES, Informed
from attacks.mixture import Mixture
from attacks.objective import Objective
from attacks.square import Square
from attacks.white_box import Combined, DetectorAttack, WhiteBox

__all__ = [
    "APGD",
    "COMPONENT_NAMES",
    "FGSM",
    "INFORMED_COMPONENT_NAMES",
    "PGD",
    "Adaptive",
    "Attack",
    "BudgetResult",
    "CarliniWagner",
    "Combined",
    "DetectorAttack",
    "Ensemble",
    "FastL2",
    "Informed",
    "Mixture",
    "Objective",
    "Progress",
    "Result",
    "Square",
    "WhiteBox",
]
