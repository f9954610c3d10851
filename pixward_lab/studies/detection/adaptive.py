"""Not in the paper: DA against an attacker who knows about the jitter, scored with new angles."""

import torch
from torch import Tensor

from pixward_lab.studies.detection import stages
from pixward_lab.studies.detection.results import (
    PROTOCOL_NOTE,
    ROC_HEADERS,
    DetectionResult,
    add_roc_figure,
    format_attack_columns,
    format_roc_columns,
)
from pixward_lab.studies.report import Report, compute_rate, format_increase, format_mean, format_rate
from pixward_lab.studies.study import Study

type Results = dict[str, dict[str, DetectionResult]]  # by "κ = …", then by "oblivious" or "adaptive"

_BUDGET_FACTORS = (1, 1.25, 1.5, 2, 3)


def run_stages(study: Study) -> Results:
    fit, image_count, results = study.fit("detector"), stages.get_adaptive_image_count(study), {}
    cpu_confidences = study.select_by_dataset([0, 10, 20], [0, 20, 40])  # attainable for every image
    for kappa in study.select_by_budget([0], cpu_confidences, [0, 20, 40]):
        attacks = {
            "oblivious": stages.create_l2_attack(study, kappa),
            "adaptive": stages.create_adaptive_attack(study, kappa, draws=1),
        }
        callbacks = {
            name: stages.create_attack_callback(name, attack, image_count) for name, attack in attacks.items()
        }
        results[f"κ = {kappa}"] = stages.attack_detector(study, fit, callbacks)
    return results


def write_report(report: Report, results: Results) -> None:
    report.add_table(
        "Jittered DA, with its threshold at 5% FPR",
        ["Confidence", "Attacker", "Images", "Success", "n", "Detected", "Mean L2", *ROC_HEADERS[:2]],
        [
            [
                label,
                name,
                len(result.success),
                *format_attack_columns(result),
                format_mean(result.distances),
                *format_roc_columns(result)[:2],
            ]
            for label, row in results.items()
            for name, result in row.items()
        ],
        f"{PROTOCOL_NOTE} The attacks have no L2 limit.",
    )
    report.add_table(
        "Adaptive attacks stopped, by L2 budget",
        ["Confidence", *(f"{factor} ×" for factor in _BUDGET_FACTORS), "Increase in mean L2"],
        [[label, *_format_budget_columns(**row)] for label, row in results.items()],
        "Budgets are multiples of the oblivious mean L2. Stopped means detected, or no example in budget.",
    )
    with report.add_figure("budget", list(results), "L2 budget", "attacks stopped") as panels:
        for panel, row in zip(panels, results.values(), strict=True):
            distances = torch.cat([torch.zeros(1), *(result.distances for result in row.values())])
            budgets = torch.linspace(0, 1.05 * distances.max().item(), 200)
            for name, result in row.items():
                rates = [compute_rate(_compute_stopped_mask(result, budget)) for budget in budgets]
                panel.plot(budgets, rates, label=name)
    add_roc_figure(report, results)


def _format_budget_columns(oblivious: DetectionResult, adaptive: DetectionResult) -> list[str]:
    masks = (
        _compute_stopped_mask(adaptive, factor * oblivious.distances.mean()) for factor in _BUDGET_FACTORS
    )
    return [*map(format_rate, masks), format_increase(adaptive.distances, oblivious.distances)]


def _compute_stopped_mask(result: DetectionResult, l2_budget: Tensor) -> Tensor:
    stopped = torch.ones_like(result.success)
    stopped[result.success] = result.flag_examples() | (result.distances > l2_budget)
    return stopped
