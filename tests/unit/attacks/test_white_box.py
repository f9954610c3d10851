import copy

import pytest
import torch

from attacks import Adaptive, Combined, FastL2, WhiteBox
from attacks.callbacks import EvaluateAttack
from pixward import Guard, PixwardError
from pixward.detection import ExtraClassDetector, ViewDetector, Warps
from pixward.runtime.cache import Cache


@pytest.fixture
def detector(digit_classifier):
    return ViewDetector(copy.deepcopy(digit_classifier), (1, 28, 28), Warps([{"angle": 20}], jitter=5)).eval()


@pytest.mark.parametrize("logit_offset", [100, -100])
def test_sound_formula_flags_regardless_of_logit_sign(logit_offset, detector, digits):
    detector.classifier[-1].bias += logit_offset
    scores = detector(digits[0], [0] * 64)[1].detach()
    detector.threshold.copy_(scores.sort().values[31:33].mean())
    flagged = scores > detector.threshold
    assert torch.equal(Combined(detector)(digits[0]).argmax(1) == 10, flagged)
    paper_flagged = Combined(detector, "paper")(digits[0]).argmax(1) == 10
    assert torch.equal(paper_flagged, flagged if logit_offset > 0 else ~flagged)


@pytest.mark.parametrize("margin_over_detector", [False, True])
def test_margin_over_detector_applies_confidence_to_the_score(margin_over_detector, detector, batch):
    detector.head[-1].weight.data.zero_()
    detector.threshold.copy_(detector.head[-1].bias.detach()[0] + 1)  # Every score is 1 below the threshold.
    attack = WhiteBox(FastL2(confidence=2, steps=8, retries=0), margin_over_detector=margin_over_detector)
    assert attack(detector, *batch).success.any() != margin_over_detector


def test_success_is_verified_on_the_detectors_own_classifier(digit_classifier, digits, tmp_path):
    """Grosse's detector classifies with a retrained copy, which the same example need not fool."""
    retrained = ExtraClassDetector(copy.deepcopy(digit_classifier), (1, 28, 28)).eval()
    with torch.no_grad():
        retrained.network[-1].weight.mul_(1 + 0.3 * torch.randn_like(retrained.network[-1].weight))
    callback = EvaluateAttack(WhiteBox(FastL2()), targeted=True)
    results = callback.attack_batch(retrained, digits[0][:8], digits[1][:8], Cache(tmp_path))
    assert results["success"].sum() >= 7
    predictions = retrained(results["images"] / 255)[0].argmax(1)
    assert torch.equal(results["success"], predictions == results["targets"])


@pytest.mark.parametrize("targeted", [True, False])
def test_informed_attacks_evade_the_shipped_guard(targeted, digits):
    guard, (images, labels) = Guard.load("mnist"), (column[:4] for column in digits)
    targets = (labels + 1) % 10 if targeted else None
    assert guard(FastL2()(guard.classifier, images, labels, targets).images, seed=0).flagged.all()

    white_box = WhiteBox(FastL2(steps=60), seed=5)(guard.detector, images, labels, targets)
    logits, scores = guard.detector(white_box.images, [5] * 4)
    assert white_box.success.all()
    assert (logits.argmax(1) != labels).all()
    assert (scores <= guard.detector.threshold).all()

    adaptive = Adaptive(draws=4)(guard.detector, images, labels, targets)
    verdicts = [guard(adaptive.images, seed) for seed in range(10)]
    assert adaptive.success.all()
    assert (verdicts[0].labels == targets).all() if targeted else (verdicts[0].labels != labels).all()
    assert torch.cat([verdict.flagged for verdict in verdicts]).float().mean() <= 0.15


@pytest.mark.parametrize("attack", [Adaptive(), WhiteBox(FastL2())])
def test_plain_classifier_is_rejected(attack, digit_classifier, batch):
    with pytest.raises(PixwardError, match="must be a Detector, got a CNN"):
        attack(digit_classifier, *batch)
