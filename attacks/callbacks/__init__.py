"""Lightning callbacks that attack and hide."""

from attacks.callbacks.adversarial_training import AdversarialTraining
from attacks.callbacks.evasion import EvaluateAttack, WriteExamples
from attacks.callbacks.hiding import EvaluateHiding

__all__ = ["AdversarialTraining", "EvaluateAttack", "EvaluateHiding", "WriteExamples"]
