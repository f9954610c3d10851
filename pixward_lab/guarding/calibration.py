"""`pixward calibrate`: from a classifier and a directory of benign images to a guard."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from pixward.classifiers.loading import Classifier, compute_reference_logits
from pixward.detection.detector import get_min_held_out_count
from pixward.detection.keys import generate_key, write_key
from pixward.errors import PixwardError
from pixward.files.discovery import InputFile
from pixward.serialization.atomic import require_empty_directory
from pixward.serialization.networks import StoredNetwork
from pixward_lab.estimates import Rate
from pixward_lab.guarding import samples
from pixward_lab.guarding.calibration_data import ATTACK_TITLES, create_training_set
from pixward_lab.guarding.calibration_fit import VIEW_SETS, FittedDetector, create_detector_spec, fit_detector
from pixward_lab.guarding.classifiers import load_classifier
from pixward_lab.guarding.jobs import start_job
from pixward_lab.tracking.models import log_model
from pixward_lab.tracking.store import RunStore

_MIN_ATTACKED_COUNT = 20
_MAX_ATTACKED_COUNTS = {"quick": 24, "cpu": 150, "paper": 2000}
_HELD_OUT_FRACTION = 0.4
_EXPECTED_FALSE_POSITIVE_COUNT = 25  # among the held-out images, for a relative standard error of a fifth
_MIN_FALSE_POSITIVE_RATE = 0.001
_LOW_DETECTION_RATE = 0.8


@dataclass(frozen=True)
class CalibrationRequest:
    model: str
    weights: Path | None
    data_directory: Path
    output_directory: Path
    false_positive_rate: float
    budget: str
    seed: int
    trainer_flags: Sequence[str]
    run_name: str | None


@dataclass(frozen=True)
class CalibrationResult:
    request: CalibrationRequest
    sample: samples.ImageSample
    held_out_count: int
    view_set_name: str
    detection_rates: dict[str, Rate]  # by attack

    def format_summary(self) -> str:
        rate, sample = self.request.false_positive_rate, self.sample
        image_rows = [
            ["attacked, to train on", len(sample) - self.held_out_count],
            [f"held out, to set the threshold for {100 * rate:g}% false positives", self.held_out_count],
            ["skipped as duplicates", sample.skipped_count],
            ["refused", len(sample.refused)],
        ]
        attack_rows = [[title, rate.total, rate] for title, rate in self.detection_rates.items()]
        paragraphs = [
            tabulate(image_rows, ["Images", ""]),
            f"Views, selected on validation images: {self.view_set_name}.",
            tabulate(attack_rows, ["Attack", "Held-out examples", "Detected, %"]),
        ]
        weak_titles = [
            title
            for title, rate in self.detection_rates.items()
            if rate.count < _LOW_DETECTION_RATE * rate.total
        ]
        if self.request.budget == "quick":
            paragraphs.append("The quick budget is a smoke test, and these figures mean nothing.")
        elif weak_titles:
            paragraphs.append(
                f"Warning: detection is below {_LOW_DETECTION_RATE:.0%} for {'; '.join(weak_titles)}."
            )
        paragraphs.append(
            f"The guard is in {self.request.output_directory}. Audit it on other images with `pixward audit`."
        )
        return "\n\n".join(paragraphs)


def run_calibration(store: RunStore, request: CalibrationRequest) -> CalibrationResult:
    rate, budget = request.false_positive_rate, request.budget
    if not _MIN_FALSE_POSITIVE_RATE <= rate < 1:
        raise PixwardError(f"--fpr must be in [{_MIN_FALSE_POSITIVE_RATE}, 1), such as 0.05, got {rate:g}.")
    require_empty_directory(request.output_directory)
    files = samples.list_files(request.data_directory)
    classifier = load_classifier(request.model, request.weights, samples.iterate_images(files))
    module, image_shape = classifier.module, classifier.image_shape
    sample, held_out_count = _read_images(classifier, files, request)
    held_out, originals = torch.stack(sample.images).tensor_split([held_out_count])
    logits = samples.compute_logits(module, originals)
    training = _create_training_record(classifier, sample, request)

    tags = {"verb": "calibrate", "model": request.model, "budget": budget}
    run_name = request.run_name or f"calibrate {request.model}"
    with start_job(store, run_name, tags, module, originals, logits, request.seed) as job:
        data = create_training_set(job, originals, request.trainer_flags)
        if not data.is_adversarial.any():
            raise PixwardError(
                "No attack succeeded on this model, so there is nothing to train a detector on."
            )
        module.to(_select_device(request.trainer_flags))
        target_rate = _adjust_target_rate(rate, held_out_count)
        view_set_names = [*VIEW_SETS][: 1 if budget == "quick" else None]
        fitted = fit_detector(module, data, held_out, target_rate, request.seed, view_set_names)
        job.logger.log_metrics(metrics := _compute_metrics(fitted))

        spec = create_detector_spec(fitted.view_set_name, classifier.spec, image_shape)
        stored = StoredNetwork(
            request.output_directory,
            spec,
            training | {"metrics": metrics},
            classifier.preprocessing,
            classifier.class_names,
        )
        stored.write(fitted.detector.state_dict())
        write_key(request.output_directory, generate_key())
        log_model(store, job.logger.run_id, stored, "guard", image_shape)

    detection_rates = {
        title: Rate.from_mask(fitted.detected[fitted.attack_indices == index])
        for index, title in enumerate(ATTACK_TITLES)
    }
    return CalibrationResult(request, sample, held_out_count, fitted.view_set_name, detection_rates)


def _read_images(
    classifier: Classifier, files: list[InputFile], request: CalibrationRequest
) -> tuple[samples.ImageSample, int]:
    """The sample, and the number of its leading images that are held out to set the threshold."""
    rate, budget = request.false_positive_rate, request.budget
    multiplier = samples.get_budget_multiplier(classifier.module, classifier.image_shape, budget)
    max_attacked_count = multiplier * _MAX_ATTACKED_COUNTS[budget]
    max_count = max_attacked_count + math.ceil(_EXPECTED_FALSE_POSITIVE_COUNT / rate)
    sample = samples.ImageSample()
    if not (splits := samples.find_training_splits(request.data_directory, classifier.training)):
        sample.read_files(files, classifier.transform, max_count)
        return sample, _get_held_out_count(len(sample), rate, max_attacked_count)

    # The model is more confident on its training images, so they would set too low a threshold.
    sample.read_files(splits["val"], classifier.transform, max_count)
    if (val_count := len(sample)) < get_min_held_out_count(rate):
        raise PixwardError(
            f"--fpr {rate:g} needs at least {get_min_held_out_count(rate)} held-out images, "
            f"and the val split of {request.data_directory} has {val_count}. Add more, or raise --fpr."
        )
    sample.read_files(splits["train"], classifier.transform, min(val_count + max_attacked_count, max_count))
    return sample, min(val_count, _get_held_out_count(len(sample), rate, max_attacked_count))


def _create_training_record(
    classifier: Classifier, sample: samples.ImageSample, request: CalibrationRequest
) -> dict[str, Any]:
    record = {
        "config": "calibrate",
        "budget": request.budget,
        "seed": str(request.seed),
        "false_alarm_rate": request.false_positive_rate,
        "images": sample.image_ids,
    }
    if split := classifier.training.get("split"):
        record["split"] = split
    if not classifier.module.state_dict():
        record["reference_logits"] = compute_reference_logits(classifier.module, classifier.image_shape)
    return record


def _get_held_out_count(image_count: int, rate: float, max_attacked_count: int) -> int:
    min_count = get_min_held_out_count(rate)
    if image_count < min_count + _MIN_ATTACKED_COUNT:
        raise PixwardError(
            f"--fpr {rate:g} needs at least {min_count + _MIN_ATTACKED_COUNT} distinct images, "
            f"got {image_count}. Add more, or raise --fpr."
        )
    proportional_count = min(round(_HELD_OUT_FRACTION * image_count), image_count - _MIN_ATTACKED_COUNT)
    return max(min_count, proportional_count, image_count - max_attacked_count)


def _adjust_target_rate(rate: float, held_out_count: int) -> float:
    """A third of a standard error below `rate`, so that a noisy threshold exceeds it less often."""
    return max(rate - math.sqrt(rate * (1 - rate) / held_out_count) / 3, 1 / (held_out_count + 1))


def _select_device(trainer_flags: Sequence[str]) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return (
        accelerator
        if accelerator and "--trainer.accelerator=cpu" not in trainer_flags
        else torch.device("cpu")
    )


def _compute_metrics(fitted: FittedDetector) -> dict[str, float]:
    metrics = {
        "val/auroc": fitted.auroc,
        "val/detected": fitted.detected.float().mean().item(),
        "val/false_alarms": (fitted.held_out_scores > fitted.detector.threshold.cpu()).float().mean().item(),
    }
    return {name: value for name, value in metrics.items() if not math.isnan(value)}
