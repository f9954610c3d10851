"""Carlini and Wagner's problem, solved in a few dozen gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.base import GradientAttack, validate_count
from attacks.boundary_search import BoundarySearch, SearchState
from attacks.objective import Model, Objective
from pixward.errors import validate_range

# The adaptive schedule.
_MIN_STEPS = 18
_BASE_MAX_STEPS = 23
_MAX_STEPS_PER_LOGIT = 3
_STEP_LIMIT = 150
_MOMENTUM = 0.38
_MIN_SHRINK_FRACTION = 0.1


@dataclass(frozen=True)
class FastL2(GradientAttack):
    """Finds the nearest image that is misclassified by a margin of κ, with no search for a constant.

    Let x₀ be the original, x the current point, R rounding to 8 bits, m the margin minus κ at R(x), and g the
    gradient of its soft version. Each step shrinks the perturbation, then restores the margin:

        t       ← t + speed
        decay   = (1 + cos(π t / T)) / 2
        d       ← (1 − momentum) · g + momentum · d
        deficit = 2 · clearance − m
        damping = damping_gain · max(deficit, 0) / (‖g‖ · ‖R(x) − x₀‖)
        y       = x + shrink_rate · (decay + min_shrink_fraction) / (1 + damping) · (x₀ − x)
        x       ← clip(y + s · d),  for the least s with  ⟨d, R(clip(y + s · d)) − R(x)⟩ ≥ deficit

    It ends at t = T. By default T = 18 and each image gets the steps that it needs: the speed is
    1 / (1 + (n / 0.4)²), where n is the moving average of min(damping, 1) / (decay + 0.1), but high enough to
    end within min(23 + 3κ, 150) steps. The result is the nearest R(x) with m > clearance, or the original if
    there is none. The other constants are in `attacks.boundary_search`.

    Args:
        confidence: κ, the margin in logits.
        steps: Sets T, with a constant speed of 1. An image that is not adversarial by then gets a few more.
        shrink_rate: The fraction of the perturbation that the first step removes.
        retries: Further runs from a random start, for the images that have failed so far.
    """

    confidence: float = 0
    steps: int | None = None
    shrink_rate: float = 0.9
    retries: int = 2

    def __post_init__(self) -> None:
        validate_range("confidence", self.confidence, 0)
        if self.steps is not None:
            validate_count("steps", self.steps, 1)
        validate_range("shrink_rate", self.shrink_rate, 0, 0.95)
        validate_count("retries", self.retries, 0)

    def perturb(self, model: Model, images: Tensor, objective: Objective) -> Tensor:
        examples, indices = images.clone(), torch.arange(len(images), device=images.device)
        search = self._create_search(model)
        for attempt in range(1 + self.retries):
            start = create_start(images[indices], attempt)
            state = SearchState.from_images(images[indices], objective.select_rows(indices), start)
            examples[indices], success_mask = search.finalize_examples(search.run_schedule(state))
            if not len(indices := indices[~success_mask]):
                break
        return examples

    def _create_search(self, model: Model) -> BoundarySearch:
        if self.steps is not None:
            return BoundarySearch(model, self.steps, self.shrink_rate)
        max_steps = min(_BASE_MAX_STEPS + round(_MAX_STEPS_PER_LOGIT * self.confidence), _STEP_LIMIT)
        return BoundarySearch(model, _MIN_STEPS, self.shrink_rate, max_steps, _MOMENTUM, _MIN_SHRINK_FRACTION)


def create_start(images: Tensor, attempt: int) -> Tensor:
    """Return `images` for attempt 0. Later attempts start halfway to noise, to leave a local minimum."""
    if not attempt:
        return images
    noise = torch.rand(images.shape[1:], generator=torch.Generator().manual_seed(attempt))
    return images.lerp(noise.to(images), 0.5)
