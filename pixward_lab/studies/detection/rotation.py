"""Figures 4 and 9: rotation changes the prediction of adversarial examples sooner than of benign images."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from attacks.callbacks import EvaluateAttack
from pixward.detection import View, Warps
from pixward.images.tensors import from_uint8
from pixward.runtime.cache import Cache
from pixward.serialization.tensors import Tensors
from pixward_lab.studies.detection import stages
from pixward_lab.studies.report import Report, compute_rate, format_rate
from pixward_lab.studies.study import Study

ANGLES = range(-50, 51, 10)

_TABLE_ANGLES = (10, 20, 30, 50)
_CHUNK_SIZE = 8


class EvaluateRotations(EvaluateAttack):
    """Adds two N × len(ANGLES) columns: whether each rotation keeps the upright image's prediction."""

    def attack_batch(self, network: nn.Module, images: Tensor, labels: Tensor, cache: Cache) -> Tensors:
        results = super().attack_batch(network, images, labels, cache)
        views = Warps([View(angle=angle) for angle in ANGLES]).to(images.device)
        for column in ("originals", "images"):
            chunks = from_uint8(results[column].to(images.device)).split(_CHUNK_SIZE)
            logits = torch.cat([network(views(chunk).flatten(0, 1)) for chunk in chunks])
            predictions = logits.argmax(1).view(len(images), len(ANGLES))
            results[f"{column}_unchanged"] = predictions == predictions[:, [ANGLES.index(0)]]
        return results


@dataclass(frozen=True)
class Results:
    test_accuracy: float
    unchanged_masks: dict[str, Tensor]  # by the kind of image: N × len(ANGLES)


def run_stages(study: Study) -> Results:
    confidences = study.truncate_if_quick(stages.PAPER_CONFIDENCES)
    callbacks = {f"κ = {kappa}": stages.create_oblivious_callback(study, kappa) for kappa in confidences}
    image_count = stages.get_oblivious_image_count(study)
    for name, epsilon in study.select_by_dataset(
        [("FGS", 0.1), ("FGS", 0.3), ("IFGS", 0.1)], [("FGS", 0.03), ("IFGS", 0.03)]
    ):
        attack = stages.create_gradient_sign_attack(name, epsilon)
        callbacks[f"{name} {epsilon}"] = stages.create_attack_callback(
            f"{name}_{epsilon}", attack, image_count, targeted=False
        )
    class_path = {"class_path": f"{__name__}.{EvaluateRotations.__name__}"}
    test = study.test(
        "classifier", study.fit("classifier"), [callback | class_path for callback in callbacks.values()]
    )

    columns = test.read_results("kappa_0")
    masks = {"benign": columns["originals_unchanged"][columns["correct"]]}
    for label, callback in callbacks.items():
        columns = test.read_results(callback["name"])
        masks[label] = columns["images_unchanged"][columns["correct"] & columns["success"]]
    return Results(test.metrics["test/accuracy"], masks)


def write_report(report: Report, results: Results) -> None:
    report.add_text(f"The classifier's test accuracy is {results.test_accuracy:.2%}.")
    report.add_table(
        "Predictions that a rotation does not change",
        ["Images", "n", *(f"{angle}°" for angle in _TABLE_ANGLES)],
        [
            [label, len(mask), *(format_rate(mask[:, ANGLES.index(angle)]) for angle in _TABLE_ANGLES)]
            for label, mask in results.unchanged_masks.items()
        ],
        "Percentages with 95% intervals. The paper: adversarial examples change much sooner than benign "
        "images, those with κ = 0 soonest, and FGS and IFGS behave like CW.",
    )
    with report.add_figure(
        "rotation", [report.settings.dataset], "angle in degrees", "prediction unchanged"
    ) as [panel]:
        for label, mask in results.unchanged_masks.items():
            panel.plot(ANGLES, [compute_rate(column) for column in mask.T], ".-", label=label)
