"""Not in the paper: guards with five classifier passes, beside the 45-view detector and feature squeezing."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pixward.detection import Detector
from pixward.errors import require_type
from pixward_lab.estimates import MISSING
from pixward_lab.stages.config_files import Config
from pixward_lab.stages.runner import Stage
from pixward_lab.studies.detection import stages
from pixward_lab.studies.detection.results import (
    PROTOCOL_NOTE,
    ROC_HEADERS,
    DetectionResult,
    add_roc_figure,
    format_roc_columns,
)
from pixward_lab.studies.detection.stages import PAPER_CONFIDENCES
from pixward_lab.studies.report import Report, compute_rate, format_mean, format_rate
from pixward_lab.studies.study import Study

PAPER_DETECTOR = "the paper's DA"

_LOW_JITTER: Config = {"jitter": 5, "shift_jitter": 0, "zoom_jitter": 0}
_MEDIUM_JITTER: Config = {"jitter": 10, "shift_jitter": 1, "zoom_jitter": 0.05}
_HIGH_JITTER: Config = {"jitter": 20, "shift_jitter": 2, "zoom_jitter": 0.1}
_INTERMEDIATE_CONFIDENCES = (5, 10)
_FALSE_POSITIVE_RATE = 0.05
_GUARD_SAMPLE_COUNT = 4  # samples of a guard's views in each step of the adaptive attack
_MAX_VALIDATION_IMAGES = 2048  # more would overlap the detector's training images


@dataclass(frozen=True)
class Evaluation:
    oblivious: dict[int, DetectionResult]  # by κ
    adaptive: DetectionResult | None

    def flag_examples(self, confidences: Sequence[int] = PAPER_CONFIDENCES) -> Tensor:
        results = [result for kappa, result in self.oblivious.items() if kappa in confidences]
        masks = [result.flag_examples(_FALSE_POSITIVE_RATE) for result in results]
        return torch.cat([torch.zeros(0, dtype=torch.bool), *masks])

    def compute_median_adaptive_l2(self) -> float:
        """Over all attacked images. A failed attack counts as an infinite distance."""
        assert self.adaptive is not None
        failures = torch.full([int((~self.adaptive.success).sum())], torch.inf)
        return torch.cat([self.adaptive.distances, failures]).median().item()


@dataclass(frozen=True)
class Results:
    validation: dict[str, Evaluation]
    test: dict[str, Evaluation]
    pass_counts: dict[str, int]
    selected_run_id: str


def list_eligible_guards(validation: dict[str, Evaluation]) -> list[str]:
    """The guards whose detection rate is at least that of the paper's detector."""
    rates = {name: compute_rate(evaluation.flag_examples()) for name, evaluation in validation.items()}
    return [name for name in rates if name != PAPER_DETECTOR and rates[name] >= rates[PAPER_DETECTOR]]


def select_guard(validation: dict[str, Evaluation]) -> str:
    """The eligible guard with the largest median adaptive L2. If none is eligible, all are compared."""
    names = list_eligible_guards(validation) or [name for name in validation if name != PAPER_DETECTOR]
    return max(names, key=lambda name: validation[name].compute_median_adaptive_l2())


def run_stages(study: Study) -> Results:
    guards = {
        name: study.fit("guard", {"model.network.views": views}) for name, views in _list_candidates(study)
    }
    squeezing_name, squeezing_fit = _tune_feature_squeezing(study)
    fits = {PAPER_DETECTOR: study.fit("detector"), squeezing_name: squeezing_fit} | guards
    validation = {
        name: _evaluate_detector(study, fits[name], "val", _GUARD_SAMPLE_COUNT if name in guards else None)
        for name in [PAPER_DETECTOR, *guards]
    }
    selected = select_guard(validation)
    sample_counts = {PAPER_DETECTOR: 1, selected: _GUARD_SAMPLE_COUNT}
    test = {
        name: _evaluate_detector(study, fit, "test", sample_counts.get(name)) for name, fit in fits.items()
    }
    pass_counts = {
        name: require_type(fit.load_network(), Detector, name).pass_count for name, fit in fits.items()
    }
    return Results(validation, test, pass_counts, guards[selected].run_id)


def _list_candidates(study: Study) -> list[tuple[str, Config]]:
    """Each has four views. The fifth pass is the untransformed image."""
    rotations = [{"angle": factor * study.select_by_dataset(15, 10)} for factor in (-2, -1, 1, 2)]
    mixed: list[Config] = study.select_by_dataset(
        [{"blur": 1}, {"noise": 0.15}, {"angle": -15}, {"angle": 20, "zoom": 0.75}],
        [
            {"zoom": 0.8},
            {"flip": True, "angle": 15},
            {"flip": True, "noise": 0.05},
            {"angle": -10, "blur": 1},
        ],
    )
    noisy = [view | {"noise": study.select_by_dataset(0.2, 0.06)} for view in mixed]
    candidates: dict[str, Config] = {
        "rotations": {"views": rotations} | _LOW_JITTER,
        "mixed": {"views": mixed} | _MEDIUM_JITTER,
        "mixed, more random": {"views": mixed} | _HIGH_JITTER,
        "all noisy": {"views": noisy} | _MEDIUM_JITTER,
    }
    return [("mixed", candidates["mixed"])] if study.budget == "quick" else list(candidates.items())


def _tune_feature_squeezing(study: Study) -> tuple[str, Stage]:
    """Return the name and the fit of the setting with the best validation AUROC."""
    overlay = {
        "model.network.features": {"class_path": "pixward.detection.SoftmaxShift"},
        "model.network.hidden": [],
        "model.optimizer.lr": 0.1,
        "trainer.max_epochs": 5,
        # Its score increases with the softmax shift. Examples with high κ would train the opposite sign.
        "data.examples": stages.create_example_references(study, [0]),
    }
    grid = [(bits, window) for bits in study.select_by_dataset((1, 2), (4, 5)) for window in (2, 3)]
    fits = {}
    for bits, window in study.truncate_if_quick(grid):
        views = {"class_path": "pixward.detection.Squeezes", "bits": bits, "window": window}
        name = f"feature squeezing ({bits} bits, {window} × {window} median)"
        fits[name] = study.fit("detector", {"model.network.views": views} | overlay)
    return max(fits.items(), key=lambda item: item[1].metrics.get("val/auroc", 0))


def _evaluate_detector(study: Study, fit: Stage, split: str, adaptive_sample_count: int | None) -> Evaluation:
    """The adaptive attack runs only if `adaptive_sample_count` is given."""
    confidences, limit = (
        sorted(PAPER_CONFIDENCES + _INTERMEDIATE_CONFIDENCES),
        stages.get_oblivious_image_count(study),
    )
    if split == "val":
        confidences, limit = list(PAPER_CONFIDENCES), min(limit, _MAX_VALIDATION_IMAGES)
    kappas = study.truncate_if_quick(confidences)
    callbacks = {str(kappa): stages.create_oblivious_callback(study, kappa, limit) for kappa in kappas}
    if adaptive_sample_count:
        attack = stages.create_adaptive_attack(study, 0, adaptive_sample_count)
        callbacks["adaptive"] = stages.create_attack_callback(
            "adaptive", attack, stages.get_adaptive_image_count(study)
        )
    results = stages.attack_detector(study, fit, callbacks, split)
    return Evaluation({kappa: results[str(kappa)] for kappa in kappas}, results.get("adaptive"))


def write_report(report: Report, results: Results) -> None:
    report.add_text(PROTOCOL_NOTE)
    _add_selection_table(report, results)
    _add_cost_table(report, results)
    report.add_table(
        "By confidence",
        ["Detector", "κ", "n", *ROC_HEADERS],
        [
            [name, kappa, len(result.scores), *format_roc_columns(result)]
            for name, evaluation in results.test.items()
            for kappa, result in evaluation.oblivious.items()
        ],
    )
    with report.add_figure("cost", [report.settings.dataset], "classifier passes", "detected at 5% FPR") as [
        panel
    ]:
        for name, evaluation in results.test.items():
            panel.semilogx(
                results.pass_counts[name], compute_rate(evaluation.flag_examples()), "o", label=name
            )
    curves = {
        f"κ = {kappa}": {name: evaluation.oblivious[kappa] for name, evaluation in results.test.items()}
        for kappa in results.test[PAPER_DETECTOR].oblivious
    }
    add_roc_figure(report, curves)


def _add_selection_table(report: Report, results: Results) -> None:
    eligible, rows = list_eligible_guards(results.validation), []
    for name, evaluation in results.validation.items():
        guard_columns = [MISSING] * 3
        if evaluation.adaptive:
            median_l2 = f"{evaluation.compute_median_adaptive_l2():.2f}"
            guard_columns = [
                "yes" if name in eligible else "no",
                format_rate(evaluation.adaptive.success),
                median_l2,
            ]
        rows.append([name, format_rate(evaluation.flag_examples()), *guard_columns])
    headers = ["Detected at 5% FPR, κ = 0, 20, 40", "Matches DA", "Adaptive success", "Median adaptive L2"]
    report.add_table("Selection, on validation images", ["Detector", *headers], rows)
    selected, run_id = select_guard(results.validation), results.selected_run_id
    report.add_text(f"Selected: **{selected}**. Export it with `pixward export {run_id} --out DIR`.")


def _add_cost_table(report: Report, results: Results) -> None:
    rows = []
    for name, evaluation in results.test.items():
        flagged, adaptive = evaluation.flag_examples(), evaluation.adaptive
        rows.append(
            {
                "Detector": name,
                "Passes": results.pass_counts[name],
                "False positives": format_rate(evaluation.oblivious[0].flag_benign(_FALSE_POSITIVE_RATE)),
                "n": len(flagged),
                "Missed": int((~flagged).sum()),
                "Detected, κ = 0, 20, 40": format_rate(flagged),
                "Detected, κ = 5, 10": format_rate(evaluation.flag_examples(_INTERMEDIATE_CONFIDENCES)),
                "Adaptive: detected": format_rate(adaptive.flag_examples()) if adaptive else MISSING,
                "Adaptive: mean L2": format_mean(adaptive.distances) if adaptive else MISSING,
            }
        )
    report.add_table(
        "Detection against cost, on test images",
        list(rows[0]),
        [list(row.values()) for row in rows],
        "At 5% FPR. Passes are those of the classifier for one image, including the untransformed image.",
    )
