"""The result of one attack against one detector, and the report elements that the studies share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from pixward.detection import compute_threshold
from pixward.metrics import compute_auroc
from pixward_lab.estimates import MISSING, compute_roc
from pixward_lab.stages.runner import Stage
from pixward_lab.studies.report import Report, format_rate

ROC_HEADERS = ["AUROC", "Detected at 1% FPR", "Detected at 5% FPR"]
PROTOCOL_NOTE = (
    "Rates are percentages with 95% intervals. n counts the successful attacks on correctly classified "
    "images. Thresholds for a false-positive rate (FPR) are set on held-out benign images, misclassified "
    "ones included."
)


@dataclass(frozen=True)
class DetectionResult:
    success: Tensor  # for each correctly classified image
    distances: Tensor  # L2, for each successful example
    scores: Tensor  # for each successful example
    threshold: Tensor  # the detector's own
    benign_scores: Tensor  # for each benign test image
    benign_correct: Tensor  # whether that image is classified correctly
    held_out_scores: Tensor  # for each benign validation image
    same_draw_scores: Tensor | None = None  # `scores` under the views that a white-box attacker sampled

    @classmethod
    def read(cls, fit: Stage, test: Stage, callback_name: str) -> Self:
        attacked, benign = test.read_results(callback_name), test.read_results("clean")
        validation = fit.read_results("validation")
        success_mask = attacked["correct"] & attacked["success"]
        same_draw_scores = attacked.get("same_draw_scores")
        return cls(
            success=attacked["success"][attacked["correct"]],
            distances=attacked["distance"][success_mask],
            scores=attacked["scores"][success_mask],
            threshold=benign["threshold"],
            benign_scores=benign["scores"],
            benign_correct=benign["correct"],
            held_out_scores=validation["scores"][~validation["adversarial"]],
            same_draw_scores=None if same_draw_scores is None else same_draw_scores[success_mask],
        )

    def flag_examples(self, false_positive_rate: float | None = None) -> Tensor:
        """The mask of detected examples, at this rate or else at the detector's own threshold."""
        return self.scores > self._get_threshold(false_positive_rate)

    def flag_benign(self, false_positive_rate: float | None = None) -> Tensor:
        return self.benign_scores > self._get_threshold(false_positive_rate)

    def _get_threshold(self, false_positive_rate: float | None) -> Tensor:
        if false_positive_rate is None:
            return self.threshold
        return compute_threshold(self.held_out_scores, false_positive_rate)


def format_attack_columns(result: DetectionResult) -> list[object]:
    """The columns Success, n and Detected."""
    return [format_rate(result.success), len(result.scores), format_rate(result.flag_examples())]


def format_roc_columns(result: DetectionResult) -> list[str]:
    """The columns of `ROC_HEADERS`."""
    if not len(result.scores):
        return [MISSING] * len(ROC_HEADERS)
    auroc = compute_auroc(result.benign_scores, result.scores)
    return [f"{auroc:.4f}", *(format_rate(result.flag_examples(rate)) for rate in (0.01, 0.05))]


def add_roc_figure(report: Report, results_by_panel: Mapping[str, Mapping[str, DetectionResult]]) -> None:
    with report.add_figure("roc", list(results_by_panel), "false-positive rate", "detection rate") as panels:
        for panel, results in zip(panels, results_by_panel.values(), strict=True):
            panel.set(xscale="log", xlim=(1e-3, 1), ylim=(0, 1.02))
            for label, result in results.items():
                if len(result.scores):
                    panel.plot(*compute_roc(result.benign_scores, result.scores), label=label)
