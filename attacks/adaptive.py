"""A minimal-L2 attack that knows the detector, its threshold, and that its views are random."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from attacks.base import (
    Result,
    create_objective,
    disable_tf32,
    enable_attack_mode,
    get_inputs_per_image,
    run_in_chunks,
    validate_count,
    wrap_with_logit_validation,
)
from attacks.boundary_search import BoundarySearch, SearchState
from attacks.fast_l2 import create_start
from attacks.objective import Objective, compute_soft_maximum
from attacks.white_box import DetectorAttack
from pixward.detection import Detector
from pixward.errors import require_type, validate_range
from pixward.images.tensors import quantize
from pixward.metrics import compute_l2
from pixward.runtime.hashing import compute_image_seeds

_SHRINK_RATE = 0.7
_REFINEMENT_SHRINK_RATE = 0.15
_REFINEMENT_SHRINK_DIVISOR = 3
_REFINEMENT_STEP_DIVISOR = 4
_INITIAL_SLACK = 0.1
_MAX_SLACK = 6.4
_SCORE_TEMPERATURE_SCALE = 0.3  # A detector's score varies less than logits do.


@dataclass(frozen=True)
class EvasionObjective(Objective):
    """Requires the classifier's margin and a score at least `score_clearance` below the threshold.

    The model's last output column is the detector's score minus its threshold.
    """

    score_clearance: Tensor | float = field(default=0, kw_only=True)

    def get_logits(self, outputs: Tensor) -> Tensor:
        return outputs[:, :-1]

    def compute_margin(self, outputs: Tensor, temperature: Tensor | float | None = None) -> Tensor:
        violations = [-super().compute_margin(outputs, temperature), outputs[:, -1] + self.score_clearance]
        temperature = None if temperature is None else _SCORE_TEMPERATURE_SCALE * temperature
        return -compute_soft_maximum(torch.stack(violations, dim=1), temperature)[:, 0]


@dataclass(frozen=True)
class Adaptive(DetectorAttack):
    """Finds near images that are misclassified and stay below the threshold for any sample of the views.

    It descends on the score's mean over new samples (expectation over transformation). Then it estimates the
    score's standard deviation at the 8-bit image, and refines the image until the mean is `margin_std_count`
    standard deviations below the threshold. Where the attack fails it returns the original.

    Args:
        confidence: κ, the margin in the classifier's logits.
        steps: Gradients in the first descent. Each refinement takes a quarter as many.
        draws: Samples of the views that a gradient is averaged over.
        verification_sample_count: Samples that estimate the score's mean and standard deviation.
        margin_std_count: Standard deviations between the mean score and the threshold.
        max_refinements: The limit on refinements after one descent.
        restarts: Descents for every image. The nearest success is kept.
        retries: Further descents, for the images that have failed so far.
        seed: Seeds the attacker's samples.
    """

    confidence: float = 0
    steps: int = 60
    draws: int = 1
    verification_sample_count: int = 12
    margin_std_count: float = 3
    max_refinements: int = 6
    restarts: int = 1
    retries: int = 3
    seed: int = 0

    def __post_init__(self) -> None:
        validate_range("confidence", self.confidence, 0)
        validate_count("steps", self.steps, _REFINEMENT_STEP_DIVISOR)
        validate_count("draws", self.draws, 1)
        validate_count("verification_sample_count", self.verification_sample_count, 2)
        validate_range("margin_std_count", self.margin_std_count, 0)
        validate_count("max_refinements", self.max_refinements, 0)
        validate_count("restarts", self.restarts, 1)
        validate_count("retries", self.retries, 0)
        validate_count("seed", self.seed, 0)

    def __call__(
        self, model: Detector, images: Tensor, labels: Tensor, targets: Tensor | None = None
    ) -> Result:
        require_type(model, Detector, "Adaptive's model")
        with enable_attack_mode(model, images):
            objective = create_objective(images, labels, targets, self.confidence)
            with torch.no_grad():
                wrap_with_logit_validation(model.classifier, objective)(images[:1])
            inputs_per_image = self.draws * get_inputs_per_image(model)
            return run_in_chunks(partial(self._attack_chunk, model), images, objective, inputs_per_image)

    def _attack_chunk(self, detector: Detector, originals: Tensor, objective: Objective) -> Result:
        def compute_mean_outputs(images: Tensor) -> Tensor:
            logits, excess = self._sample_outputs(detector, images, self.draws)
            return torch.cat([logits, excess.mean(1, keepdim=True)], dim=1)

        examples, best_distance = originals.clone(), originals.new_full([len(originals)], math.inf)
        for attempt in range(self.restarts + self.retries):
            indices = (best_distance.isinf() | (attempt < self.restarts)).nonzero()[:, 0]
            evasion = EvasionObjective(objective.classes[indices], objective.targeted, self.confidence)
            points = create_start(originals[indices], attempt)
            search = BoundarySearch(compute_mean_outputs, self.steps, _SHRINK_RATE)
            for refinement in range(1 + self.max_refinements):
                if not len(indices):
                    break
                # The last point is used, because the best one may only have had a favorable sample.
                state = search.run_schedule(SearchState.from_images(originals[indices], evasion, points))
                points = quantize(state.to_images(state.point))
                with torch.no_grad(), disable_tf32():
                    logits, excess = self._sample_outputs(detector, points, self.verification_sample_count)
                score_spread = self.margin_std_count * excess.std(1)
                is_misclassified = objective.select_rows(indices).compute_margin(logits) > 0
                success_mask = is_misclassified & (excess.mean(1) + score_spread <= 0)
                distance = compute_l2(points, originals[indices])
                is_best = success_mask & (distance < best_distance[indices])
                examples[indices[is_best]], best_distance[indices[is_best]] = (
                    points[is_best],
                    distance[is_best],
                )

                # The next refinement requires the measured spread as clearance, plus a slack that doubles.
                slack = min(_INITIAL_SLACK * 2**refinement, _MAX_SLACK)
                evasion = replace(
                    evasion, score_clearance=score_spread + slack, confidence=self.confidence + slack
                )
                evasion = evasion.select_rows(~success_mask)
                indices, points = indices[~success_mask], points[~success_mask]
                search = replace(
                    search,
                    steps=self.steps // _REFINEMENT_STEP_DIVISOR,
                    shrink_rate=_REFINEMENT_SHRINK_RATE / _REFINEMENT_SHRINK_DIVISOR**refinement,
                )
        examples = quantize(examples)
        return Result(examples, best_distance.isfinite(), compute_l2(examples, originals))

    def _sample_outputs(self, detector: Detector, images: Tensor, sample_count: int) -> tuple[Tensor, Tensor]:
        """Return the logits and N × `sample_count` scores minus the threshold, seeded by the pixels."""
        image_seeds = compute_image_seeds(images, self.seed, sample_count)
        seeds = [seed + offset for seed in image_seeds for offset in range(sample_count)]
        logits, scores = detector(images.repeat_interleave(sample_count, dim=0), seeds)
        return logits[::sample_count], scores.view(-1, sample_count) - detector.threshold
