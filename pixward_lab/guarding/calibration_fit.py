"""Choose a detector's views, train its head, and cross-validate it.

The classifier sees each view of an image once. The head trains on those features in milliseconds.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from pixward.detection import View, ViewDetector, compute_threshold
from pixward.images.tensors import from_uint8
from pixward.metrics import compute_auroc
from pixward.runtime.hashing import compute_image_seeds
from pixward.runtime.seeding import fork_rng
from pixward.serialization.registry import Spec, build_builtin_network
from pixward_lab.guarding.calibration_data import TrainingSet

_FOLD_COUNT = 4
_VALIDATION_PERIOD = 3  # every third original, with its examples, is a validation image for the views
_MIN_AUROC_GAIN = 0.02  # by which a view set must beat the earlier ones, as the estimates are noisy
_SUFFICIENT_AUROC = 0.95  # ends the search
_STEP_COUNT, _LEARNING_RATE, _WEIGHT_DECAY = 150, 0.01, 3
_OBSERVATION_BATCH_SIZE = 16


@dataclass(frozen=True)
class ViewSet:
    views: Sequence[View]
    jitter_scale: float = 1


_FLIP: View = {"flip": True}
# In order of preference. A flip undoes an attack best, unless the model is sensitive to it, as for text.
VIEW_SETS = {
    "flips": ViewSet([{**_FLIP, "zoom": 0.8}, _FLIP, {**_FLIP, "zoom": 1.2, "blur": 1}, {"noise": 0.03}]),
    "rotations": ViewSet(
        [{"zoom": 0.8}, {"angle": 15}, {"angle": -15, "zoom": 1.2, "blur": 1}, {"noise": 0.03}]
    ),
    "noise": ViewSet([{"blur": 1, "noise": 0.2}, {"noise": 0.2}, {"noise": 0.1}, {"blur": 1}]),
    "subtle": ViewSet([{}, {"blur": 1}, {"noise": 0.05}, {"zoom": 1.05}], jitter_scale=0.25),
}


@dataclass(frozen=True)
class FittedDetector:
    detector: ViewDetector
    view_set_name: str
    held_out_scores: Tensor  # of the benign images that set the threshold
    attack_indices: Tensor  # of the examples that had no part in the choice of views
    detected: Tensor  # whether a head that was trained without each of those examples flags it
    auroc: float  # of the same cross-validation


def create_detector_spec(
    view_set_name: str, classifier: Spec | nn.Module, image_shape: Sequence[int]
) -> Spec:
    view_set = VIEW_SETS[view_set_name]
    jitters = {"jitter": 3, "zoom_jitter": 0.05, "shift_jitter": max(1, min(image_shape[1:]) / 56)}
    views: dict[str, object] = {"views": view_set.views, "fill": "reflection"}
    views |= {name: view_set.jitter_scale * value for name, value in jitters.items()}
    arguments = {
        "classifier": classifier,
        "image_shape": list(image_shape),
        "views": {"class_path": "pixward.detection.Warps", "init_args": views},
        "features": {"class_path": "pixward.detection.Agreement"},
        "hidden": [64],
        "image_features": {"class_path": "pixward.detection.NoiseLevels"},
    }
    return {"class_path": "pixward.detection.ViewDetector", "init_args": arguments}


def fit_detector(
    classifier: nn.Module,
    data: TrainingSet,
    held_out: Tensor,
    false_positive_rate: float,
    seed: int,
    view_set_names: Sequence[str],
) -> FittedDetector:
    """`held_out` are benign uint8 images, which only set the threshold."""
    is_validation = data.original_indices % _VALIDATION_PERIOD == 0
    name, detector, validation_features = _select_views(
        classifier, data.select_rows(is_validation), seed, view_set_names
    )
    other_features = _compute_features(detector, data.images[~is_validation], seed)
    features = other_features.new_empty(len(is_validation), other_features.shape[1])
    features[is_validation], features[~is_validation] = validation_features, other_features
    held_out_features = _compute_features(detector, held_out, seed)

    # Each fold's scores are relative to that fold's own threshold.
    margins, held_out_margins = torch.empty(len(features)), []
    for is_in_fold, head in _fit_folds(detector.head, features, data):
        fold_scores = _compute_scores(head, held_out_features)
        threshold = compute_threshold(fold_scores, false_positive_rate)
        margins[is_in_fold] = _compute_scores(head, features[is_in_fold]) - threshold
        held_out_margins.append(fold_scores - threshold)
    is_reported = data.is_adversarial & ~is_validation
    auroc = compute_auroc(torch.cat(held_out_margins), margins[is_reported]).item()

    detector.head = _fit_head(detector.head, features, data)
    held_out_scores = _compute_scores(detector.head, held_out_features)
    detector.threshold.copy_(compute_threshold(held_out_scores, false_positive_rate))
    return FittedDetector(
        detector, name, held_out_scores, data.attack_indices[is_reported], margins[is_reported] > 0, auroc
    )


def _select_views(
    classifier: nn.Module, data: TrainingSet, seed: int, names: Sequence[str]
) -> tuple[str, ViewDetector, Tensor]:
    """The best view set by cross-validated AUROC, a detector with it, and its features of `data`."""
    best_auroc, candidates = -torch.inf, []
    for name in names:
        with fork_rng(seed):
            detector = build_builtin_network(
                create_detector_spec(name, classifier, data.images.shape[1:])
            ).eval()
        features, scores = _compute_features(detector, data.images, seed), torch.zeros(len(data.images))
        for is_in_fold, head in _fit_folds(detector.head, features, data):
            scores[is_in_fold] = _compute_scores(head, features[is_in_fold])
        auroc = compute_auroc(scores[~data.is_adversarial], scores[data.is_adversarial]).nan_to_num(1).item()
        if auroc > best_auroc + _MIN_AUROC_GAIN:
            best_auroc = auroc
            candidates.append((name, detector, features))
        if best_auroc >= _SUFFICIENT_AUROC:
            break
    return candidates[-1]


@torch.no_grad()
def _compute_features(detector: ViewDetector, images: Tensor, seed: int) -> Tensor:
    features = []
    for batch in tqdm(images.split(_OBSERVATION_BATCH_SIZE), "Observing", leave=False, delay=1, disable=None):
        pixels = from_uint8(batch)
        observations = detector.observe(
            pixels.to(detector.threshold.device), compute_image_seeds(pixels, seed)
        )
        features.append(detector.compute_features(observations)[1].cpu())
    return torch.cat(features)


def _fit_folds(
    initial_head: nn.Sequential, features: Tensor, data: TrainingSet
) -> list[tuple[Tensor, nn.Module]]:
    """Each fold's mask, and a head trained on the other folds. An original and its examples share a fold."""
    masks = [data.original_indices % _FOLD_COUNT == fold for fold in range(_FOLD_COUNT)]
    return [(mask, _fit_head(initial_head, features[~mask], data.select_rows(~mask))) for mask in masks]


def _fit_head(initial_head: nn.Sequential, features: Tensor, data: TrainingSet) -> nn.Sequential:
    head = copy.deepcopy(initial_head).cpu().train()
    optimizer = torch.optim.AdamW(head.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    targets, weights = data.is_adversarial.float(), data.loss_weights
    for _ in range(_STEP_COUNT):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(head(features)[:, 0], targets, weights).backward()
        optimizer.step()
    return head.eval()


@torch.no_grad()
def _compute_scores(head: nn.Module, features: Tensor) -> Tensor:
    scores: Tensor = head(features)[:, 0]
    return scores
