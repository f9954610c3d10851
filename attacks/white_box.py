"""The detection paper's white-box attack: any attack, run on the classifier and detector as one model."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from attacks.base import (
    Attack,
    Result,
    create_objective,
    enable_attack_mode,
    get_inputs_per_image,
    validate_attack,
    validate_choice,
    validate_count,
    wrap_with_logit_validation,
)
from pixward.detection import Detector
from pixward.errors import require_type, validate_range

type Formula = Literal["sound", "paper"]


class DetectorAttack:
    """Marks an attack whose `model` is a `Detector`. The callbacks pass its classifier to other attacks."""


class Combined(nn.Module):
    """The paper's G: the classifier with one more logit, which is largest if the detector flags the image.

    Args:
        detector: The detector, with its classifier.
        formula: "paper" is 2 · D(x) · max Z, which inverts its meaning when all logits are negative and has
            no gradient once D saturates. "sound" is max Z plus the detector's log-odds.
        seed: Fixes one sample of the views' randomness for every image and every call.
        confidence: With "sound", it is subtracted from the last logit, so that an attack with this κ needs
            its margin only over the classifier's logits.
    """

    def __init__(
        self, detector: Detector, formula: Formula = "sound", seed: int = 0, confidence: float = 0
    ) -> None:
        super().__init__()
        validate_choice("formula", formula, ("sound", "paper"))
        validate_range("confidence", confidence, 0)
        self.detector, self.formula, self.seed, self.confidence = detector, formula, seed, confidence
        self.training, self.pass_count = False, get_inputs_per_image(detector)

    def forward(self, images: Tensor) -> Tensor:
        logits, scores = self.detector(images, [self.seed] * len(images))
        excess, max_logit = scores - self.detector.threshold, logits.amax(1)
        if self.formula == "paper":
            detector_logit = 2 * excess.sigmoid() * max_logit
        else:
            detector_logit = max_logit + excess - self.confidence
        return torch.cat([logits, detector_logit[:, None]], dim=1)


@dataclass(frozen=True)
class WhiteBox(DetectorAttack):
    """Knows the detector's weights, but treats one sample of its randomness as the only one.

    Its `success` holds for that sample only.

    Args:
        attack: The attack to run on the combined model.
        formula: See `Combined`.
        seed: Selects the attacker's sample.
        margin_over_detector: With "sound", require the attack's κ over the detector's logit as well as over
            the classifier's. "paper" always does.
    """

    attack: Attack
    formula: Formula = "sound"
    seed: int = 0
    margin_over_detector: bool = False

    def __post_init__(self) -> None:
        validate_attack("attack", self.attack)
        validate_choice("formula", self.formula, ("sound", "paper"))
        validate_count("seed", self.seed, 0)

    def __call__(
        self, model: Detector, images: Tensor, labels: Tensor, targets: Tensor | None = None
    ) -> Result:
        require_type(model, Detector, "WhiteBox's model")
        # An untargeted attack would count the detector's class as a success, so the target is the runner-up.
        if targets is None:
            with enable_attack_mode(model, images), torch.no_grad():
                objective = create_objective(images, labels, None)
                logits = wrap_with_logit_validation(model.classifier, objective)(images)
                targets = logits.scatter(1, objective.classes[:, None], -torch.inf).argmax(1)
        confidence = 0 if self.margin_over_detector else getattr(self.attack, "confidence", 0)
        return self.attack(Combined(model, self.formula, self.seed, confidence), images, labels, targets)
