"""Estimates that studies and audits report: a rate with its confidence interval, and a ROC curve."""

from dataclasses import dataclass
from typing import Self

import torch
from numpy.typing import ArrayLike
from scipy.stats import binomtest
from sklearn.metrics import roc_curve
from torch import Tensor

MISSING = "–"  # a table cell without a value


def compute_roc(benign_scores: Tensor, adversarial_scores: Tensor) -> tuple[ArrayLike, ArrayLike]:
    """The false-positive and detection rates at each threshold."""
    scores = torch.cat([benign_scores, adversarial_scores])
    false_positive_rates, detection_rates, _ = roc_curve(
        torch.arange(len(scores)) >= len(benign_scores), scores
    )
    return false_positive_rates, detection_rates


@dataclass(frozen=True)
class Rate:
    count: int
    total: int
    low: float = 0  # Wilson's 95% interval
    high: float = 1

    @classmethod
    def from_mask(cls, mask: Tensor) -> Self:
        if not len(mask):
            return cls(0, 0)
        count = int(mask.sum())
        return cls(count, len(mask), *map(float, binomtest(count, len(mask)).proportion_ci(method="wilson")))

    def to_json(self) -> dict[str, float]:
        return {"count": self.count, "of_all": self.total, "low": self.low, "high": self.high}

    def __str__(self) -> str:
        if not self.total:
            return MISSING
        return f"{100 * self.count / self.total:.1f} [{100 * self.low:.1f}, {100 * self.high:.1f}]"
