"""`pixward audit`: attack a guard, and measure what it detects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from pixward import Guard, filters
from pixward.detection.memory import FlaggedImageMemory
from pixward.errors import PixwardError, validate_range
from pixward.images.tensors import from_uint8, quantize
from pixward.metrics import compute_auroc
from pixward.serialization.atomic import require_writable_directory
from pixward.serialization.networks import StoredNetwork
from pixward.serialization.tensors import Tensors
from pixward_lab.estimates import Rate
from pixward_lab.guarding import samples
from pixward_lab.guarding.audit_report import ADAPTIVE_TITLE, Findings, write_report
from pixward_lab.guarding.jobs import start_job
from pixward_lab.stages.config_files import Config
from pixward_lab.tracking.store import RunStore

_OBLIVIOUS_BASELINE_TITLE = "Minimal L2, targeted"
BENIGN_CORRUPTIONS = {
    "JPEG, quality 75": filters.JPEG(75),
    "Blurred, σ = 1 pixel": filters.GaussianBlur(1),
    "Noisy, σ = 0.02": filters.GaussianNoise(0.02, seed=0).eval(),
}
_BATCH_SIZE = 8
_MIN_EXAMPLE_COUNT = 5  # for a detection rate to be worth a headline


@dataclass(frozen=True)
class _AuditBudget:
    benign_count: int
    attacked_count: int
    informed_count: int  # images for the attacks that know the guard, and for resubmission
    submission_count: int
    steps: int  # of PGD; the informed attacks take a multiple
    l2_steps: int | None  # None is the adaptive schedule of FastL2


_BUDGETS = {
    "quick": _AuditBudget(16, 4, 2, 3, 2, 6),
    "cpu": _AuditBudget(300, 64, 16, 10, 10, None),
    "paper": _AuditBudget(10_000, 1000, 100, 100, 50, 150),
}


@dataclass(frozen=True)
class AuditRequest:
    guard_name: str
    data_directory: Path
    output_directory: Path
    epsilon: float
    budget: str
    seed: int
    run_name: str | None


def run_audit(store: RunStore, guard: Guard, request: AuditRequest) -> Findings:
    """Write the report, and return the content of its audit.json."""
    budget, seed = _BUDGETS[request.budget], request.seed
    training = StoredNetwork.find(request.guard_name, "guards").training
    validate_range("--epsilon", request.epsilon, 0, 1, hint="For 8 intensity levels, pass 8/255.")
    require_writable_directory(request.output_directory)
    splits = samples.find_training_splits(request.data_directory, training)
    files = splits["test"] if splits else samples.list_files(request.data_directory)
    sample = samples.ImageSample()
    sample.read_files(
        files,
        guard.preprocessor.apply_transform,
        budget.benign_count,
        training.get("images", ()),
    )
    if len(sample) < 2:
        raise PixwardError(
            "An audit needs at least 2 images that the guard was not calibrated on, and "
            f"{request.data_directory} has {len(sample)}. Name another directory with --data."
        )
    images = torch.stack(sample.images)
    logits = samples.compute_logits(guard.classifier, images)
    informed_count = budget.informed_count * samples.get_budget_multiplier(
        guard.classifier, guard.detector.image_shape, request.budget
    )
    attacks = _create_attack_callbacks(budget)
    callbacks = [callback | {"name": f"attack_{index}"} for index, callback in enumerate(attacks.values())]
    informed = {
        "epsilon": request.epsilon,
        "steps": 2 * budget.steps,
        "full_suite": request.budget != "quick",
    }
    callbacks.append(_create_callback("Informed", False, informed_count, **informed) | {"name": "informed"})

    tags = {"verb": "audit", "budget": request.budget}
    run_name = request.run_name or f"audit {request.guard_name}"
    with start_job(store, run_name, tags, guard.detector, images, logits, seed) as job:
        data = {"file": str(job.images_file)}
        stage = job.run_stage(
            "test", "audit", {"model.network": job.network_spec, "data": data, "trainer.callbacks": callbacks}
        )
        benign_scores = stage.read_results("clean")["scores"]
        results = {
            title: _select_successes(stage.read_results(f"attack_{index}"))
            for index, title in enumerate(attacks)
        }
        false_positives = {"Clean": benign_scores > guard.detector.threshold} | {
            title: _compute_flags(guard, quantize(corrupt(from_uint8(images))), seed, title)
            for title, corrupt in BENIGN_CORRUPTIONS.items()
        }
        worst_title = _find_worst_attack(results)
        findings = {
            "guard": request.guard_name,
            "budget": request.budget,
            "seed": seed,
            "images": len(sample),
            "left_out": sample.skipped_count,
            "refused": sample.refused,
            "epsilon": request.epsilon,
            "protected_accuracy": Rate.from_mask(~stage.read_results("informed")["success"]),
            "worst_attack": worst_title,
            "false_alarm_target": training.get("false_alarm_rate"),
            "false_alarms": {title: Rate.from_mask(flagged) for title, flagged in false_positives.items()},
            "flagged_clean": [sample.names[index] for index in false_positives["Clean"].nonzero()],
            "attacks": {
                title: _summarize_attack(columns, benign_scores) for title, columns in results.items()
            },
            "adaptive_cost": _compute_l2_ratio(results[_OBLIVIOUS_BASELINE_TITLE], results[ADAPTIVE_TITLE]),
            "resubmitted": {},
            "resubmitted_with_memory": {},
        }
        if worst_title:
            examples, labels = (
                results[worst_title][column][:informed_count] for column in ("images", "labels")
            )
            findings |= measure_resubmission(guard, examples, labels, budget.submission_count, seed)
        directories = [job.logger.directory, request.output_directory]
        write_report(directories, findings, benign_scores, results, sample.names)
    return findings


def _create_callback(attack_name: str, is_targeted: bool, limit: int, **settings: float | None) -> Config:
    return {
        "class_path": "attacks.callbacks.EvaluateAttack",
        "attack": {"class_path": f"attacks.{attack_name}"} | settings,
        "targeted": is_targeted,
        "limit": limit,
    }


def _create_attack_callbacks(budget: _AuditBudget) -> dict[str, Config]:
    """The configs, by title."""
    count, steps = budget.attacked_count, budget.steps
    callbacks = {"FGSM 8/255, untargeted": _create_callback("FGSM", False, count, epsilon=8 / 255)}
    for mode, is_targeted in {"untargeted": False, "targeted": True}.items():
        for levels in (4, 8):
            callbacks[f"PGD {levels}/255, {mode}"] = _create_callback(
                "PGD", is_targeted, count, epsilon=levels / 255, steps=steps
            )
        callbacks[f"Minimal L2, {mode}"] = _create_callback(
            "FastL2", is_targeted, count, steps=budget.l2_steps, retries=1
        )
    callbacks[ADAPTIVE_TITLE] = _create_callback(
        "Adaptive",
        True,
        budget.informed_count,
        steps=2 * steps,
        verification_sample_count=2 + steps // 2,
        max_refinements=steps,
        retries=steps // 20,  # on a small budget, refinements gain more than a new start
    )
    return callbacks


def _select_successes(results: Tensors) -> Tensors:
    """The rows of the successful examples. Only `success` keeps a row for every attacked image."""
    success_mask = results["success"]
    return {name: column[success_mask] for name, column in results.items()} | {
        "indices": success_mask.nonzero()[:, 0],
        "success": success_mask,
    }


def _compute_flags(guard: Guard, images: Tensor, seed: int, description: str) -> Tensor:
    batches = tqdm(images.split(_BATCH_SIZE), description, leave=False, delay=1, disable=None)
    return torch.cat([guard(batch, seed).flagged for batch in batches])


def _summarize_attack(results: Tensors, benign_scores: Tensor) -> dict[str, Any]:
    has_successes = len(results["scores"]) > 0
    return {
        "success": Rate.from_mask(results["success"]),
        "detected": Rate.from_mask(results["flagged"]),
        "auroc": compute_auroc(benign_scores, results["scores"]).item() if has_successes else None,
        "median_l2": results["distance"].median().item() if has_successes else None,
    }


def _find_worst_attack(results: dict[str, Tensors]) -> str | None:
    """The oblivious attack with the lowest detection rate. One with very few successes is a last resort."""
    sort_keys = {
        title: (len(flagged) < _MIN_EXAMPLE_COUNT, flagged.float().mean().item())
        for title, columns in results.items()
        if title != ADAPTIVE_TITLE and len(flagged := columns["flagged"])
    }
    return min(sort_keys, key=sort_keys.__getitem__, default=None)


def _compute_l2_ratio(oblivious: Tensors, adaptive: Tensors) -> float | None:
    """The median of the adaptive attack's L2 over the oblivious one's, on the images where both succeed."""
    oblivious_l2 = oblivious["distance"][torch.isin(oblivious["indices"], adaptive["indices"])]
    adaptive_l2 = adaptive["distance"][torch.isin(adaptive["indices"], oblivious["indices"])]
    return (adaptive_l2 / oblivious_l2).median().item() if len(oblivious_l2) else None


def measure_resubmission(
    guard: Guard, examples: Tensor, labels: Tensor, submission_count: int, seed: int
) -> dict[str, dict[int, Rate]]:
    """The fraction of the uint8 `examples` that pass at least once, by the number of submissions.

    Each submission flips the low bit of another sample, which gives it new views.
    """
    memory, evasion_masks = FlaggedImageMemory(len(examples) * submission_count), []
    for index in tqdm(range(submission_count), "Resubmitting", leave=False, delay=1, disable=None):
        copies = examples.flatten(1).clone()
        copies[:, index % copies.shape[1]] ^= 1
        images = from_uint8(copies.view(examples.shape))
        verdict = guard(images, seed)
        flagged = torch.stack([verdict.flagged, memory.update(images, verdict.flagged)])
        evasion_masks.append((verdict.labels != labels) & ~flagged)
    has_passed = torch.stack(evasion_masks, dim=1).cumsum(1) > 0
    return {
        key: {count: Rate.from_mask(masks[count - 1]) for count in sorted({1, 3, submission_count})}
        for key, masks in zip(("resubmitted", "resubmitted_with_memory"), has_passed, strict=True)
    }
