"""Read the images, run the attacks as a stage, and summarize the results."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from attacks.base import validate_budget
from attacks.norm_ball import Norm
from pixward.classifiers.preprocessing import Transform
from pixward.errors import PixwardError, validate_range
from pixward.images.tensors import from_uint8
from pixward.runtime.batching import get_chunk_size
from pixward.serialization.atomic import require_writable_directory
from pixward.serialization.networks import SPEC_FILE, StoredNetwork
from pixward_lab.estimates import Rate
from pixward_lab.guarding.classifiers import load_classifier, load_guard
from pixward_lab.guarding.evaluation.callback import RESULTS_NAME, MeasureRobustness, compute_uncertainty
from pixward_lab.guarding.evaluation.data import DataSource
from pixward_lab.guarding.evaluation.findings import Findings
from pixward_lab.guarding.evaluation.labels import assign_labels
from pixward_lab.guarding.evaluation.report import describe_examples, write_report
from pixward_lab.guarding.jobs import start_job
from pixward_lab.guarding.samples import compute_logits
from pixward_lab.stages.inputs import is_run_id, open_network
from pixward_lab.tracking.store import RunStore

_CURVE_FRACTIONS = (0.75, 0.5, 0.25, 0.125)  # of epsilon


@dataclass(frozen=True)
class EvaluationRequest:
    model: str | None
    weights: Path | None
    guard: str | None
    data: str
    epsilon: float
    norm: Norm
    quantize: bool
    limit: int | None
    seed: int
    output_directory: Path
    run_name: str | None

    def __post_init__(self) -> None:
        if not (self.model or self.guard):
            raise PixwardError("Pass --model or --guard.")
        validate_budget(self.epsilon, self.norm)
        validate_range("limit", self.limit, 1)

    @property
    def subject(self) -> str:
        return self.guard or str(self.model)


def run_evaluation(store: RunStore, request: EvaluationRequest) -> Findings:
    require_writable_directory(request.output_directory)
    training = _get_training_record(store, request)
    source = DataSource.open(request.data, training)
    guard = load_guard(request.guard, request.model, request.weights) if request.guard else None
    transform: Transform
    if guard:
        classifier, transform, class_names = (
            guard.classifier,
            guard.preprocessor.apply_transform,
            guard.class_names,
        )
    else:
        loaded = load_classifier(request.subject, request.weights, source.iterate_images())
        classifier, transform, class_names = loaded.module, loaded.transform, loaded.class_names

    data = source.read_images(transform, request.limit, set(training.get("images", ())))
    images = torch.stack(data.images)
    logits = compute_logits(classifier, images)
    labels, label_note = assign_labels(
        data.labels, source.class_names, class_names, logits, source.is_directory
    )
    notes = [f"Evaluating {len(images):,} images from {source.description}.", label_note]
    if data.excluded_count:
        notes.append(f"{data.excluded_count} images are left out, because the guard was calibrated on them.")
    print(*notes, sep="\n", file=sys.stderr)

    budget = {"epsilon": request.epsilon, "norm": request.norm, "quantize": request.quantize}
    curve_epsilons = _list_curve_epsilons(request)
    class_path = f"{MeasureRobustness.__module__}.{MeasureRobustness.__name__}"
    callback = {"class_path": class_path, "curve_epsilons": curve_epsilons} | budget
    overlay: dict[str, Any] = {"trainer.callbacks": [callback]}
    false_positives = None
    if guard:
        chunks = images.split(get_chunk_size(images))
        flagged = torch.cat([guard(from_uint8(chunk), request.seed).flagged for chunk in chunks])
        false_positives = Rate.from_mask(flagged)
        callback["uncertainty_threshold"] = _match_false_positives(logits, false_positives.count)
        overlay["model.class_path"] = "lightning_modules.DetectorModule"

    run_name, tags = request.run_name or f"evaluate {request.subject}", {"verb": "evaluate"}
    network = guard.detector if guard else classifier
    with start_job(store, run_name, tags, network, images, logits, request.seed, labels) as job:
        job.logger.log_hyperparams({"subject": request.subject, "data": request.data} | budget)
        overlay |= {"model.network": job.network_spec, "data.file": str(job.images_file)}
        results = job.run_stage("test", "evaluation", overlay).read_results(RESULTS_NAME)
        findings = Findings(
            request.subject,
            request.epsilon,
            request.norm,
            request.quantize,
            notes,
            source.warning,
            data.refused,
            curve_epsilons,
            results,
            false_positives,
        )
        job.logger.log_metrics(findings.compute_metrics())
        names = dict(enumerate(class_names or ())) or _map_labels_to_names(
            source.class_names, data.labels, labels
        )
        examples = describe_examples(results, images, labels, data.names, names)
        write_report([job.logger.directory, request.output_directory], findings, examples)
    return findings


def _get_training_record(store: RunStore, request: EvaluationRequest) -> Mapping[str, Any]:
    if request.guard:
        return StoredNetwork.find(request.guard, "guards").training
    is_stored = is_run_id(request.subject) or Path(request.subject, SPEC_FILE).is_file()
    return open_network(store, request.subject).training if is_stored else {}


def _list_curve_epsilons(request: EvaluationRequest) -> list[float]:
    epsilons = {fraction * request.epsilon for fraction in _CURVE_FRACTIONS}
    if request.quantize and request.norm == "linf":  # only integer intensity levels differ
        epsilons = {math.floor(255 * epsilon + 1e-3) / 255 for epsilon in epsilons}
    return sorted(epsilons - {0}, reverse=True)


def _match_false_positives(logits: Tensor, flagged_count: int) -> float:
    """Return the uncertainty that `flagged_count` of these images exceed."""
    scores = compute_uncertainty(logits).sort(descending=True).values
    return float(scores[min(flagged_count, len(scores) - 1)])


def _map_labels_to_names(
    data_class_names: Sequence[str], data_labels: Sequence[int], labels: Tensor
) -> dict[int, str]:
    pairs = zip(labels.tolist(), data_labels, strict=True)
    return {label: data_class_names[data_label] for label, data_label in pairs if data_class_names}
