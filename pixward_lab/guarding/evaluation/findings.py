"""An evaluation's figures, derived from its per-image results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from attacks import COMPONENT_NAMES, INFORMED_COMPONENT_NAMES
from pixward.serialization.tensors import Tensors
from pixward_lab.estimates import Rate

_MASKING_FRACTION = 0.01  # Of the images. Square adds up to half of this where gradients are reliable.
_RATE_TITLES = {
    "clean_accuracy": "Clean accuracy",
    "robust_accuracy": "Robust accuracy of the classifier",
    "false_positive_rate": "False-positive rate of the guard",
    "confidence_protected_accuracy": "Protected accuracy, confidence threshold",
    "protected_accuracy": "Protected accuracy, guard",
}
_COMPONENT_TITLES = {
    "clean": "Misclassified without an attack",
    "apgd": "APGD",
    "apgd_targeted": "Targeted APGD",
    "square": "Square",
    "transfer": "Transfer from the classifier",
    "eot_pgd": "EOT-PGD on the views",
    "orthogonal_pgd": "Orthogonal PGD",
    "eot_apgd": "EOT-APGD on the joint loss",
}


@dataclass(frozen=True)
class Findings:
    subject: str
    epsilon: float
    norm: str
    quantize: bool
    notes: list[str]
    data_warning: str | None
    refused: dict[str, str]
    curve_epsilons: list[float]
    results: Tensors  # the columns that `MeasureRobustness` writes
    false_positives: Rate | None  # None unless the subject is a guard

    @property
    def image_count(self) -> int:
        return len(self.results["component"])

    def format_budget(self) -> str:
        levels = 255 * self.epsilon
        is_integer = self.norm == "linf" and abs(levels - round(levels)) < 1e-3
        value = f"{levels:.0f}/255" if is_integer else f"{self.epsilon:g}"
        return f"{'L∞' if self.norm == 'linf' else 'L2'} {value}"

    def compute_rates(self) -> dict[str, Rate]:
        component = self.results["component"]
        rates = {
            "clean_accuracy": Rate.from_mask(component != 0),
            "robust_accuracy": Rate.from_mask(component < 0),
        }
        if self.false_positives:
            rates |= {
                "false_positive_rate": self.false_positives,
                "confidence_protected_accuracy": Rate.from_mask(~self.results["baseline_success"]),
                "protected_accuracy": Rate.from_mask(self.results["informed_component"] < 0),
            }
        return rates

    def compute_metrics(self) -> dict[str, float]:
        return {name: rate.count / self.image_count for name, rate in self.compute_rates().items()}

    def compute_curve(self) -> list[tuple[float, float]]:
        """Pairs of a budget and the classifier's accuracy at it, in ascending order."""
        metrics, accuracies = (
            self.compute_metrics(),
            (~self.results["curve_success"]).double().mean(0).tolist(),
        )
        ends = {0.0: metrics["clean_accuracy"], self.epsilon: metrics["robust_accuracy"]}
        return sorted((dict(zip(self.curve_epsilons, accuracies, strict=True)) | ends).items())

    def count_components(self) -> dict[str, dict[str, int]]:
        """The number of images that each attack was the first to succeed on."""
        counts = {"attacks": _count_values(self.results["component"], COMPONENT_NAMES)}
        if self.false_positives:
            counts["informed_attacks"] = _count_values(
                self.results["informed_component"], INFORMED_COMPONENT_NAMES
            )
        return counts

    def list_warnings(self) -> list[str]:
        warnings = [self.data_warning] if self.data_warning else []
        square_count = self.count_components()["attacks"]["square"]
        if square_count > max(1, _MASKING_FRACTION * self.image_count):
            warnings.append(
                f"The gradients are masked: Square, which uses none, succeeded on {square_count} images "
                "where APGD failed. An attack adapted to this model may reach a lower accuracy."
            )
        return warnings

    def list_tables(self) -> list[tuple[list[str], list[list[str]]]]:
        """The header and the rows of each table in the summary and the report."""
        rate_rows = [[_RATE_TITLES[name], str(rate)] for name, rate in self.compute_rates().items()]
        tables = [([f"At {self.format_budget()}", "% [95% interval]"], rate_rows)]
        for key, counts in self.count_components().items():
            rows, remaining_count = [], self.image_count
            for name, count in counts.items():
                remaining_count -= count
                rows.append(
                    [_COMPONENT_TITLES[name], str(count), f"{100 * remaining_count / self.image_count:.1f}"]
                )
            title = "Against the classifier" if key == "attacks" else "Against the guard"
            tables.append(([title, "Images added", "Remaining, %"], rows))
        return tables

    def to_json(self) -> dict[str, Any]:
        return {
            "image_count": self.image_count,
            **self.compute_metrics(),
            "intervals": {name: [rate.low, rate.high] for name, rate in self.compute_rates().items()},
            **self.count_components(),
            "curve": [
                {"epsilon": epsilon, "accuracy": accuracy} for epsilon, accuracy in self.compute_curve()
            ],
            "warnings": self.list_warnings(),
        } | {
            name: getattr(self, name)
            for name in ("subject", "epsilon", "norm", "quantize", "notes", "refused")
        }


def _count_values(indices: Tensor, names: Sequence[str]) -> dict[str, int]:
    return {name: int((indices == index).sum()) for index, name in enumerate(names)}
