"""Table 4: DA, trained only on minimal-L2 examples, against FGS and IFGS."""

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
from pixward_lab.studies.report import Report
from pixward_lab.studies.study import Study

type Results = dict[str, dict[tuple[str, float], DetectionResult]]  # by classifier, then by (attack, ε)

_PAPER_TABLE_4 = {  # attack success and detection rate, in percent
    ("FGS", 0.1): (17.5, 99.4),
    ("FGS", 0.3): (48.1, 98.9),
    ("FGS", 0.5): (58.6, 96.7),
    ("IFGS", 0.1): (92.7, 99.9),
    ("IFGS", 0.3): (99.9, 99.9),
    ("IFGS", 0.5): (100, 99.9),
}
PAPER_TRAINING: Config = {  # as in the paper budget of classifier/mnist
    "model.optimizer": {
        "class_path": "torch.optim.SGD",
        "init_args": {"lr": 0.01, "momentum": 0.9, "nesterov": True, "weight_decay": 0},
    },
    "model.one_cycle": False,
    "trainer.gradient_clip_val": None,
}


def run_stages(study: Study) -> Results:
    image_count = stages.get_oblivious_image_count(study)
    callbacks = {
        (name, epsilon): stages.create_attack_callback(
            f"{name}_{epsilon}",
            stages.create_gradient_sign_attack(name, epsilon),
            image_count,
            targeted=False,
        )
        for name, epsilon in _PAPER_TABLE_4
    }
    default = stages.fit_paper_detector(study, stages.PAPER_CONFIDENCES, stages.FIXED_ANGLES)
    fits = (
        {"SGD": default}
        if study.budget == "paper"
        else {"Adam": default, "SGD": _fit_on_sgd_classifier(study)}
    )
    return {optimizer: stages.attack_detector(study, fit, callbacks) for optimizer, fit in fits.items()}


def _fit_on_sgd_classifier(study: Study) -> Stage:
    """Fit DA on a classifier that is trained like the paper's, with that classifier's own examples."""
    schedule = {} if study.budget == "quick" else {"data.batch_size": 128, "trainer.max_epochs": 50}
    classifier = study.fit("classifier", PAPER_TRAINING | schedule)
    predict = study.predict("classifier", classifier)
    overlay = {
        "model.network.classifier": inputs.create_network_reference(classifier.run_id),
        "data.examples": stages.create_example_references(study, stages.PAPER_CONFIDENCES, predict),
    }
    return stages.fit_paper_detector(study, [], stages.FIXED_ANGLES | overlay)


def write_report(report: Report, results: Results) -> None:
    report.add_text(f"Untargeted attacks against DA with fixed angles. {PROTOCOL_NOTE}")
    for optimizer, by_attack in results.items():
        report.add_table(
            f"Table 4, classifier trained with {optimizer}",
            [
                "Attack",
                "ε",
                "Success",
                "n",
                "Detected at one half",
                "Paper: success",
                "Paper: detected",
                *ROC_HEADERS,
            ],
            [
                [*key, *format_attack_columns(result), *_PAPER_TABLE_4[key], *format_roc_columns(result)]
                for key, result in by_attack.items()
            ],
        )
    curves = {
        optimizer: {f"{name} {epsilon}": result for (name, epsilon), result in by_attack.items()}
        for optimizer, by_attack in results.items()
    }
    add_roc_figure(report, curves)
