"""Figures 6 and 7: the four detectors against an attacker who does not know of them."""

from dataclasses import dataclass

from pixward_lab.stages.config_files import Config
from pixward_lab.studies.detection import stages
from pixward_lab.studies.detection.results import (
    PROTOCOL_NOTE,
    ROC_HEADERS,
    DetectionResult,
    add_roc_figure,
    format_roc_columns,
)
from pixward_lab.studies.report import Report, compute_rate, format_mean, format_rate
from pixward_lab.studies.study import Study

_JITTER_DEGREES = {"fixed": 0, "jittered": 5}


@dataclass(frozen=True)
class Results:
    confidences: list[int]
    by_detector: dict[tuple[str, str], dict[str, DetectionResult]]  # by (name, angles), then by attack


def run_stages(study: Study) -> Results:
    confidences = list(stages.get_confidence_sweep(study))
    callbacks = {f"κ = {kappa}": stages.create_oblivious_callback(study, kappa) for kappa in confidences}
    if study.budget != "paper":
        callbacks["CW, κ = 0"] = stages.create_attack_callback(
            "carlini_wagner", _create_short_carlini_wagner(study), stages.get_oblivious_image_count(study)
        )
    by_detector = {}
    for angles, jitter in _JITTER_DEGREES.items():
        for name, training_confidences in stages.get_paper_detectors(study).items():
            fit = stages.fit_paper_detector(
                study, training_confidences, {"model.network.views.jitter": jitter}
            )
            by_detector[name, angles] = stages.attack_detector(study, fit, callbacks)
    return Results(confidences, by_detector)


def _create_short_carlini_wagner(study: Study) -> Config:
    """A twentieth of the published steps. `initial_const` is close to its final value to compensate."""
    start = study.select_by_dataset(
        {"learning_rate": 0.1, "initial_const": 1}, {"learning_rate": 0.01, "initial_const": 0.1}
    )
    search_steps, steps = (1, 10) if study.budget == "quick" else (4, 100)
    return {
        "class_path": "attacks.CarliniWagner",
        "binary_search_steps": search_steps,
        "steps": steps,
    } | start


def write_report(report: Report, results: Results) -> None:
    by_detector = results.by_detector
    attacks = by_detector["DA", "fixed"]
    report.add_text(PROTOCOL_NOTE)
    report.add_table(
        "The attacks",
        ["Attack", "Images", "Success", "Mean L2", "n"],
        [
            [
                label,
                len(result.success),
                format_rate(result.success),
                format_mean(result.distances),
                len(result.scores),
            ]
            for label, result in attacks.items()
        ],
    )
    report.add_table(
        "Detected, with the paper's threshold of one half",
        ["Detector", "Angles", *attacks],
        [
            [*key, *(format_rate(result.flag_examples()) for result in row.values())]
            for key, row in by_detector.items()
        ],
        "The paper: nearly 99%; DA is best, D0 does not generalize to high κ, and jitter costs a little.",
    )
    report.add_table(
        "False positives on benign test images",
        [
            "Detector",
            "Angles",
            "Images",
            "At one half, misclassified dropped",
            "At one half",
            "At 1%",
            "At 5%",
        ],
        [[*key, *_format_false_positives(row["κ = 0"])] for key, row in by_detector.items()],
    )
    report.add_table(
        "Detected, with thresholds from held-out images",
        ["Detector", "Angles", "Attack", *ROC_HEADERS],
        [[*key, label, *format_roc_columns(row[label])] for key, row in by_detector.items() for label in row],
    )
    titles = [f"{angles} angles" for angles in _JITTER_DEGREES]
    with report.add_figure("detection", titles, "κ", "detection rate") as panels:
        for (name, angles), row in by_detector.items():
            rates = [compute_rate(row[f"κ = {kappa}"].flag_examples()) for kappa in results.confidences]
            panels[list(_JITTER_DEGREES).index(angles)].plot(results.confidences, rates, "o-", label=name)
    add_roc_figure(report, {f"DA, {angles} angles": by_detector["DA", angles] for angles in _JITTER_DEGREES})


def _format_false_positives(result: DetectionResult) -> list[object]:
    flagged = result.flag_benign()
    masks = flagged[result.benign_correct], flagged, result.flag_benign(0.01), result.flag_benign(0.05)
    return [len(flagged), *map(format_rate, masks)]
