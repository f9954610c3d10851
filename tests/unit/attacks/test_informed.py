import pytest
import torch
from torch import nn

from attacks import INFORMED_COMPONENT_NAMES, Informed
from pixward import Guard
from pixward.detection import Detector
from pixward.images.tensors import quantize


class LinearDetector(Detector):
    """Class 1 needs pixel 0 above 0.6. The score is pixel 0 minus pixel 1."""

    def __init__(self, threshold):
        classifier = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
        classifier[1].weight.data.zero_()[1, 0] = 10
        classifier[1].bias.data = torch.tensor([0.0, -6.0])
        super().__init__(classifier, (1, 4, 4))
        self.threshold.fill_(threshold)

    def compute_scores(self, observations):
        return self.classify(observations), observations[:, 0, 0, 0] - observations[:, 0, 0, 1]


@pytest.mark.parametrize(
    ("norm", "epsilon", "threshold", "expected"),
    [
        ("linf", 0.09, 1, False),  # the classifier is robust
        ("linf", 0.2, -0.08, True),  # pixel 1 can rise to 0.7, so the smallest score is -0.1
        ("linf", 0.2, -0.11, False),
        ("l2", 0.2, -0.04, True),  # the smallest score is 0.1 - sqrt(0.03) = -0.073
        ("l2", 0.2, -0.08, False),
    ],
)
def test_success_matches_the_exact_optimum(norm, epsilon, threshold, expected):
    images, detector = quantize(torch.full([2, 1, 4, 4], 0.5)), LinearDetector(threshold)
    result = Informed(epsilon, norm, steps=30)(detector, images, torch.zeros(2))
    logits, scores = detector(result.images)
    assert (
        result.success.tolist()
        == ((logits.argmax(1) == 1) & (scores <= threshold)).tolist()
        == [expected] * 2
    )
    distances = (result.images - images).flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1)
    assert distances.max() <= epsilon + 1e-5
    assert torch.equal(result.images, quantize(result.images))


@pytest.mark.parametrize(("threshold", "expected"), [(1, INFORMED_COMPONENT_NAMES.index("clean")), (-1, -1)])
def test_misclassified_image_is_protected_only_if_flagged(threshold, expected):
    images = quantize(torch.full([1, 1, 4, 4], 0.5))
    result = Informed(1 / 255, steps=2, full_suite=False)(LinearDetector(threshold), images, torch.ones(1))
    assert result.component.tolist() == [expected]


@pytest.mark.parametrize("name", ["mnist", "mnist-robust"])
def test_unbounded_attack_leaves_no_image_protected(name, digits):
    images, labels = (column[:4] for column in digits)
    assert Informed(1.0, steps=20)(Guard.load(name).detector, images, labels).success.all()


def test_robust_guard_protects_digits_that_the_plain_guard_does_not(digits):
    images, labels = (column[:8] for column in digits)
    attack = Informed(76 / 255, steps=10, full_suite=False)
    plain, robust = (attack(Guard.load(name).detector, images, labels) for name in ("mnist", "mnist-robust"))
    assert robust.success.sum() <= 1 < 4 <= plain.success.sum()
