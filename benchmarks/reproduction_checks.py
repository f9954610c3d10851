"""Reduced tests of the three results of the detection paper that the studies do not reproduce.

They start from the shipped guards' classifiers and use few images, so each takes minutes on one core, where
the full test in `pixward reproduce` takes hours. Run it in an empty directory: finished stages are reused.
"""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path

from tabulate import tabulate
lazy from timing import Row

from pixward_lab.process import configure_process
lazy from pixward.serialization.networks import StoredNetwork
lazy from pixward_lab.stages.config_files import Config
lazy from pixward_lab.stages.inputs import create_network_reference
lazy from pixward_lab.stages.runner import Stage, StageRunner
lazy from pixward_lab.studies.detection import other_attacks, stages, white_box
lazy from pixward_lab.studies.detection.results import (
    ROC_HEADERS,
    DetectionResult,
    format_attack_columns,
    format_roc_columns,
)
lazy from pixward_lab.studies.report import format_rate
lazy from pixward_lab.studies.study import Study
lazy from pixward_lab.tracking.lifecycle import start_run
lazy from pixward_lab.tracking.store import RunStore

_DA_IMAGE_COUNTS = {0: 1280, 20: 640, 40: 640}  # by κ: a quarter of the cpu budget's
_BENIGN_IMAGE_COUNT = 512
_SGD_EPOCHS = 10


def _export_shipped_classifier(study: Study) -> Config:
    guard, directory = StoredNetwork.find(study.dataset, "guards"), Path(f"{study.dataset}-classifier")
    weights = {
        key.removeprefix("classifier."): value
        for key, value in guard.read_weights().items()
        if key.startswith("classifier.")
    }
    StoredNetwork(directory, guard.spec["init_args"]["classifier"], {}).write(weights)
    return create_network_reference(str(directory))


def _fit_detector(
    study: Study, classifier: Config, image_counts: Mapping[int, int], overlay: Config
) -> Stage:
    """Train on examples from `image_counts[κ]` training images for each κ."""
    callbacks = [
        stages.create_attack_callback(
            f"kappa_{kappa}", stages.create_l2_attack(study, kappa, retries=0), count
        )
        | {"class_path": "attacks.callbacks.WriteExamples"}
        for kappa, count in image_counts.items()
    ]
    data = {"predict_split": "train", "predict_limit": max(image_counts.values())}
    predict = study.predict(
        "classifier", None, {"model.network": classifier, "data": data, "trainer.callbacks": callbacks}
    )
    settings = {
        "model.network.classifier": classifier,
        "data.examples": stages.create_example_references(study, list(image_counts), predict),
        "data.max_held_out_count": _BENIGN_IMAGE_COUNT,
    }
    return stages.fit_paper_detector(study, [], settings | overlay)


def _attack_detector(
    study: Study, fit: Stage, name: str, attack: Config, limit: int, targeted: bool = True
) -> DetectionResult:
    callback = stages.create_attack_callback(name, attack, limit, targeted)
    test = study.test("detector", fit, [callback], {"data.base.test_limit": _BENIGN_IMAGE_COUNT})
    return DetectionResult.read(fit, test, name)


def _describe_result(result: DetectionResult) -> Row:
    headers = ["Success", "n", "Detected at ½", "False positives at ½", *ROC_HEADERS]
    values = [*format_attack_columns(result), format_rate(result.flag_benign()), *format_roc_columns(result)]
    return dict(zip(headers, values, strict=True))


def check_table_2(study: Study) -> Iterator[Row]:
    """The white-box attacker's extra L2, with and without the margin κ over the detector's logit."""
    fit, image_count = _fit_detector(study, _export_shipped_classifier(study), _DA_IMAGE_COUNTS, {}), 26
    for kappa in (0, 10, 20):
        oblivious = _attack_detector(
            study, fit, "oblivious", stages.create_l2_attack(study, kappa), image_count
        )
        inner_attack = stages.create_l2_attack(study, kappa, steps=white_box.WHITE_BOX_STEPS, retries=0)
        for has_margin in (False, True) if kappa else (False,):
            attack = {
                "class_path": "attacks.WhiteBox",
                "attack": inner_attack,
                "margin_over_detector": has_margin,
            }
            result = _attack_detector(study, fit, "white_box", attack, image_count)
            distances = zip(
                ["Oblivious L2", "White-box L2", "Increase"],
                white_box.format_paired_distances(oblivious, result),
                strict=True,
            )
            yield (
                {"κ": kappa, "Margin over the detector": has_margin}
                | dict(distances)
                | _describe_result(result)
            )


def check_table_4(study: Study) -> Iterator[Row]:
    """FGS and IFGS at ε = 0.1, against classifiers trained with Adam and with the paper's SGD."""
    schedule = {"data.batch_size": 128, "trainer.max_epochs": _SGD_EPOCHS}
    sgd_fit = study.fit("classifier", other_attacks.PAPER_TRAINING | schedule)
    classifiers = {"Adam": _export_shipped_classifier(study), "SGD": create_network_reference(sgd_fit.run_id)}
    for optimizer, classifier in classifiers.items():
        fit = _fit_detector(study, classifier, _DA_IMAGE_COUNTS, stages.FIXED_ANGLES)
        for name in ("FGS", "IFGS"):
            attack = stages.create_gradient_sign_attack(name, 0.1)
            result = _attack_detector(study, fit, name, attack, _BENIGN_IMAGE_COUNT, targeted=False)
            yield {"Classifier": optimizer, "Attack": name} | _describe_result(result)


def check_training_size(study: Study) -> Iterator[Row]:
    """D0's detection rate at κ = 0 against the number of training images."""
    classifier = _export_shipped_classifier(study)
    for image_count in (1280, 2560):
        fit = _fit_detector(study, classifier, {0: image_count}, stages.FIXED_ANGLES)
        result = _attack_detector(
            study, fit, "oblivious", stages.create_l2_attack(study, 0), _BENIGN_IMAGE_COUNT
        )
        yield {"Training images": image_count} | _describe_result(result)


_CHECKS = {
    "table-2": (check_table_2, "mnist"),
    "table-4": (check_table_4, "mnist"),
    "training-size": (check_training_size, "cifar10"),
}


def main() -> None:
    configure_process()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=_CHECKS)
    name = parser.parse_args().check
    (run_check, dataset), store = _CHECKS[name], RunStore.from_environment()
    with start_run(store, name, {"check": name}) as logger:
        rows = list(run_check(Study(dataset, "cpu", runner=StageRunner(store, logger.run_id))))
    print(tabulate(rows, "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
