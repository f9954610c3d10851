"""Does DA reach the paper's detection rate at κ = 0 on CIFAR-10 if it gets the paper's amount of data?"""

from pixward_lab.studies.detection import stages
from pixward_lab.studies.detection.results import (
    PROTOCOL_NOTE,
    ROC_HEADERS,
    DetectionResult,
    format_attack_columns,
    format_roc_columns,
)
from pixward_lab.studies.report import Report, compute_rate, format_rate
from pixward_lab.studies.study import Study

type Results = dict[int, DetectionResult]  # by the number of attacked training images

_IMAGE_COUNTS = (1280, 5120, 20_480, 45_000)  # the last is the whole training split


def run_stages(study: Study) -> Results:
    """Only the example set of κ = 0 grows. Those of κ = 20 and 40 are the shipped config's."""
    classifier = study.fit("classifier")
    results: Results = {}
    callback = {
        "class_path": "attacks.callbacks.WriteExamples",
        "name": "kappa_0",
        "attack": stages.create_l2_attack(study, 0),
        "targeted": True,
    }
    for image_count in study.select_by_budget((128,), _IMAGE_COUNTS, _IMAGE_COUNTS):
        data = {"predict_split": "train", "predict_limit": image_count}
        predict = study.predict("classifier", classifier, {"data": data, "trainer.callbacks": [callback]})
        examples = stages.create_example_references(study, [0], predict)
        examples += stages.create_example_references(study, stages.PAPER_CONFIDENCES[1:])
        fit = stages.fit_paper_detector(study, [], stages.FIXED_ANGLES | {"data.examples": examples})
        results |= stages.attack_detector(
            study, fit, {image_count: stages.create_oblivious_callback(study, 0)}
        )
    return results


def write_report(report: Report, results: Results) -> None:
    report.add_table(
        "DA with fixed angles, at κ = 0",
        ["Training images", "Success", "n", "Detected at one half", "False positives", *ROC_HEADERS],
        [
            [
                image_count,
                *format_attack_columns(result),
                format_rate(result.flag_benign()),
                *format_roc_columns(result),
            ]
            for image_count, result in results.items()
        ],
        f"{PROTOCOL_NOTE} The paper: nearly 99%, with 50,000 images.",
    )
    with report.add_figure("training-size", ["DA"], "training images", "detection rate") as [panel]:
        for label, false_positive_rate in {"at one half": None, "at 5% FPR": 0.05}.items():
            rates = [compute_rate(result.flag_examples(false_positive_rate)) for result in results.values()]
            panel.semilogx(list(results), rates, "o-", label=label)
