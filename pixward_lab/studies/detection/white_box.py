"""Figure 8 and Tables 2 and 3: the paper's attacker, who knows everything but the next random angles."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pixward_lab.estimates import MISSING
from pixward_lab.stages import inputs
from pixward_lab.stages.config_files import Config
from pixward_lab.stages.runner import Stage
from pixward_lab.studies.detection import stages
from pixward_lab.studies.detection.results import (
    PROTOCOL_NOTE,
    ROC_HEADERS,
    DetectionResult,
    add_roc_figure,
    format_attack_columns,
    format_roc_columns,
)
from pixward_lab.studies.report import (
    Report,
    compute_rate,
    format_increase,
    format_mean,
    format_rate,
)
from pixward_lab.studies.study import Study

WHITE_BOX_STEPS = 60  # FastL2's default stops too early on the combined model
_PAPER_TABLE_2 = {  # mean L2 on MNIST by κ: oblivious, white-box
    0: (1.94, 2.55),
    10: (2.93, 4.97),
    20: (3.29, 7.64),
    30: (4.66, 8.75),
    40: (5.44, 10.54),
    50: (7.72, 11.79),
}
_PAPER_TABLE_3 = {  # success, detection rate and L2: oblivious, white-box
    "Gong": ("100, 99, 1.94", "100, 0, 2.11"),
    "Grosse": ("100, 99, 1.94", "100, 0, 2.06"),
    "D0, jittered": ("97, 96, 1.94", "97, 85, 2.55"),
}


class AttackPair(NamedTuple):
    oblivious: DetectionResult
    white_box: DetectionResult


@dataclass(frozen=True)
class Results:
    sweep: dict[str, dict[int, AttackPair]]  # by detector, then by κ
    margin_over_detector: dict[int, DetectionResult]  # against DA, by κ
    baselines: dict[str, AttackPair]  # at κ = 0; empty on CIFAR-10


def run_stages(study: Study) -> Results:
    detectors, confidences = stages.get_paper_detectors(study), stages.get_confidence_sweep(study)
    if study.dataset == "cifar10" and study.budget != "paper":
        detectors, confidences = {"DA": detectors["DA"]}, confidences[:3]
    fits = {name: stages.fit_paper_detector(study, kappas) for name, kappas in detectors.items()}
    sweep = {
        name: {kappa: _run_attacks(study, fit, kappa) for kappa in confidences} for name, fit in fits.items()
    }
    margin_over_detector = {  # at κ = 0 there is no margin, so the two attacks are the same
        kappa: (
            _run_attacks(study, fits["DA"], kappa, margin_over_detector=True) if kappa else pair
        ).white_box
        for kappa, pair in sweep["DA"].items()
    }
    baselines = {}
    if study.dataset == "mnist":
        gong_network = {"class_path": "pixward.networks.CNN", "classes": 1}
        baselines = {
            "Gong": _run_attacks(study, _fit_baseline(study, "PixelDetector", network=gong_network), 0),
            "Grosse": _run_attacks(study, _fit_baseline(study, "ExtraClassDetector"), 0),
            "D0, fixed": _run_attacks(study, stages.fit_paper_detector(study, [0], stages.FIXED_ANGLES), 0),
            "D0, jittered": sweep["D0"][0],
            "D0, jittered, the paper's formula for G": _run_attacks(study, fits["D0"], 0, formula="paper"),
        }
    return Results(sweep, margin_over_detector, baselines)


def _run_attacks(study: Study, fit: Stage, kappa: int, **white_box_settings: Any) -> AttackPair:
    oblivious_count = stages.get_oblivious_image_count(study)
    image_count = study.select_by_budget(
        4, study.select_by_dataset(102, 26), study.select_by_dataset(400, 100)
    )
    attack = {
        "class_path": "attacks.WhiteBox",
        "attack": stages.create_l2_attack(study, kappa, steps=WHITE_BOX_STEPS, retries=0),
    }
    callbacks = {
        "oblivious": stages.create_attack_callback(
            "oblivious", stages.create_l2_attack(study, kappa), oblivious_count
        ),
        "white_box": stages.create_attack_callback("white_box", attack | white_box_settings, image_count),
    }
    return AttackPair(**stages.attack_detector(study, fit, callbacks))


def _fit_baseline(study: Study, class_name: str, **arguments: Config) -> Stage:
    network = {
        "class_path": f"pixward.detection.{class_name}",
        "classifier": inputs.create_network_reference("classifier/mnist"),
        "image_shape": [1, 28, 28],
    }
    overlay = {
        "model.network": network | arguments,
        "model.optimizer.lr": 0.002,
        "data.batch_size": 64,
        "trainer.max_epochs": study.select_by_budget(1, 4, 50),
    }
    return stages.fit_paper_detector(study, [0], overlay)


def write_report(report: Report, results: Results) -> None:
    report.add_text(f"{PROTOCOL_NOTE} Success is the attacker's, against its own sample of the angles.")
    if results.baselines:
        _add_table_3(report, results.baselines)
    report.add_table(
        "Figure 8",
        ["Detector", "κ", "Images", "Success", "n", "Detected at one half", *ROC_HEADERS],
        [
            [name, kappa, len(result.success), *format_attack_columns(result), *format_roc_columns(result)]
            for name, row in results.sweep.items()
            for kappa, (_, result) in row.items()
        ],
        "Jittered angles. The paper: about 70% are detected.",
    )
    _add_table_2(report, results)
    with report.add_figure("detection", [report.settings.dataset], "κ", "detection rate") as [panel]:
        for name, row in results.sweep.items():
            rates = [compute_rate(pair.white_box.flag_examples()) for pair in row.values()]
            panel.plot(list(row), rates, "o-", label=name)
    add_roc_figure(
        report, {"DA": {f"κ = {kappa}": pair.white_box for kappa, pair in results.sweep["DA"].items()}}
    )


def _add_table_2(report: Report, results: Results) -> None:
    rows = []
    for kappa, (oblivious, white_box) in results.sweep["DA"].items():
        published = MISSING
        if report.settings.dataset == "mnist":
            paper_oblivious, paper_white_box = _PAPER_TABLE_2[kappa]
            published = f"{paper_oblivious}, {paper_white_box}, {paper_white_box / paper_oblivious - 1:+.0%}"
        attacks = {"classifier": white_box, "classifier and detector": results.margin_over_detector[kappa]}
        rows += [
            [
                kappa,
                margin,
                *format_attack_columns(result),
                *format_paired_distances(oblivious, result),
                published,
            ]
            for margin, result in attacks.items()
        ]
    report.add_table(
        "Table 2: mean L2 against DA",
        ["κ", "Margin over", "Success", "n", "Detected", "Oblivious", "White-box", "Increase", "Paper"],
        rows,
        "The paper's attack requires the margin κ over the detector's logit too. Means are over the images "
        "on which both attacks succeed. The paper's increases are computed from its distances.",
    )


def format_paired_distances(oblivious: DetectionResult, white_box: DetectionResult) -> list[str]:
    """Compare on the images where both succeed. `white_box` covers a prefix of the other's images."""
    oblivious_success = oblivious.success[: len(white_box.success)]
    baseline = oblivious.distances[: oblivious_success.sum()][white_box.success[oblivious_success]]
    distances = white_box.distances[oblivious_success[white_box.success]]
    return [format_mean(baseline), format_mean(distances), format_increase(distances, baseline)]


def _add_table_3(report: Report, baselines: dict[str, AttackPair]) -> None:
    report.add_table(
        "Table 3",
        [
            "Detector",
            "Attacker",
            "Success",
            "n",
            "Detected at one half",
            "Mean L2",
            "Paper",
            "False positives",
        ],
        [
            [
                name,
                attacker,
                *format_attack_columns(result),
                format_mean(result.distances),
                published,
                format_rate(result.flag_benign()),
            ]
            for name, pair in baselines.items()
            for attacker, result, published in zip(
                ["oblivious", "white-box"], pair, _PAPER_TABLE_3.get(name, [MISSING] * 2), strict=True
            )
        ],
        "All are trained and tested at κ = 0. The paper's column gives success, detection rate and L2.",
    )
    jittered = baselines["D0, jittered"].white_box
    assert jittered.same_draw_scores is not None
    control = format_rate(jittered.same_draw_scores > jittered.threshold)
    report.add_text(f"Control: with the attacker's own angles, jittered D0 detects {control}. The paper: 0.")
