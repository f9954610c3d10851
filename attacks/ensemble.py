"""The worst case over APGD and Square, with the passes spent on the images that are nearest to failing."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Literal

import torch

from attacks.apgd import create_apgd_optimizer
from attacks.budget_attack import BudgetAttack
from attacks.budget_search import BudgetSearch, Optimizer
from attacks.square import create_square_optimizer

_GAIN_QUANTILE = 0.99
_GAIN_SAFETY_FACTOR = 1.5
_INHERITED_GAIN_FACTOR = 0.5  # A stage starts with the deficits below this times its predecessor's gain.
_GAIN_RETENTION = {"apgd": 0, "square": 0.6}  # Square's gains are rare and large: a small group misses them.
_MIN_FIRST_GROUP = 4
_MAX_REFINEMENT_ROUNDS = 3
_MIN_REFINEMENT_YIELD = 0.001  # The fraction of images that a round must solve for another to follow.
_GRADIENT_COST = 2.5  # In forward passes.


@dataclass(frozen=True)
class _Stage:
    algorithm: Literal["apgd", "square"]
    steps: int
    min_fraction: float = 0  # of the unsolved images, the nearest ones, that the stage always attacks
    target_class_count: int = 0
    warm_start: bool = False

    def create_optimizer(self, search: BudgetSearch) -> Optimizer[Any]:
        if self.algorithm == "apgd":
            return create_apgd_optimizer(search, self.steps, self.target_class_count, self.warm_start)
        return create_square_optimizer(search, self.steps, self.warm_start)

    def estimate_cost(self) -> float:
        """Return the forward passes per image on a typical robust model, for the progress estimate."""
        pass_count = (
            self.steps * max(self.target_class_count, 1) * (_GRADIENT_COST if self.algorithm == "apgd" else 1)
        )
        return pass_count * max(self.min_fraction, 0.03)


_INITIAL_STAGES = (
    _Stage("apgd", 10, min_fraction=1),
    _Stage("apgd", 10, min_fraction=0.25, target_class_count=9),
    _Stage("apgd", 30, min_fraction=0.08, target_class_count=3),
    _Stage("square", 300, min_fraction=0.15),
    _Stage("apgd", 50, min_fraction=0.04, target_class_count=1, warm_start=True),
    _Stage("square", 500, min_fraction=0.04, warm_start=True),
)
_REFINEMENT_STAGES = (
    _Stage("apgd", 100, min_fraction=0.02, target_class_count=2),
    _Stage("square", 2000),
    _Stage("apgd", 100, target_class_count=1, warm_start=True),
    _Stage("square", 1500, warm_start=True),
)


@dataclass(frozen=True)
class Ensemble(BudgetAttack):
    """Measures robust accuracy: runs APGD, targeted APGD and Square, and has no settings to tune.

    An image's deficit is how far its best margin so far is below 0. Each stage attacks the images with the
    smallest deficits first and measures how much it gains on them. It then continues with every image whose
    deficit such a gain could close. So the work follows the model: where gradients are reliable, later stages
    gain little and see few images; where they are masked, Square gains much and sees all of them.

    Args:
        epsilon: The largest perturbation, in `norm`, for pixels in [0, 1].
        norm: "linf" or "l2".
        quantize: Search only 8-bit images. False is the literature's protocol.
    """

    def run_search(self, search: BudgetSearch) -> None:
        max_gains = {"apgd": 0.0, "square": 0.0} if search.has_gradient() else {"square": 0.0}
        _run_stages(search, _INITIAL_STAGES, max_gains, 0, 0.6)
        for round_index in range(_MAX_REFINEMENT_ROUNDS):
            unsolved_count, remaining = len(search.list_unsolved()), 0.4 / 3**round_index
            _run_stages(search, _REFINEMENT_STAGES, max_gains, 1 - remaining, 1 - remaining / 3)
            if unsolved_count - len(search.list_unsolved()) < _MIN_REFINEMENT_YIELD * len(search.images):
                break


def _run_stages(
    search: BudgetSearch, stages: tuple[_Stage, ...], max_gains: dict[str, float], start: float, end: float
) -> None:
    """Run the stages of the algorithms in `max_gains`, and update it. Progress goes from `start` to `end`."""
    costs = [0, *accumulate(stage.estimate_cost() for stage in stages)]
    bounds = pairwise(start + (end - start) * cost / costs[-1] for cost in costs)
    for stage, progress_range in zip(stages, bounds, strict=True):
        if stage.algorithm in max_gains:
            search.set_progress_range(*progress_range)
            max_gains[stage.algorithm] = _run_stage(search, stage, max_gains[stage.algorithm])


def _run_stage(search: BudgetSearch, stage: _Stage, previous_max_gain: float) -> float:
    """Attack growing groups of the nearest images. Return the largest gain in margin that seems possible."""
    indices = search.list_unsolved()
    deficits, order = (search.clearance - search.margins[indices]).sort(stable=True)
    indices, optimizer = indices[order], stage.create_optimizer(search)

    min_count = max(
        math.ceil(stage.min_fraction * len(indices)), _MIN_FIRST_GROUP if stage.min_fraction else 0
    )
    start, end = 0, max(min_count, int((deficits < _INHERITED_GAIN_FACTOR * previous_max_gain).sum()))
    max_gain = previous_max_gain
    while start < (end := min(end, len(indices))):
        search.run_optimizer(optimizer, indices[start:end])
        new_deficits = (search.clearance - search.margins[indices[:end]]).relu()
        gains = (deficits[:end] - new_deficits).nan_to_num(0)
        # `quantile` uses float64 internally, which not every device has.
        max_gain = _GAIN_SAFETY_FACTOR * gains.cpu().quantile(_GAIN_QUANTILE).item()
        # A run stops at its first success, which hides its full gain. So the group also extends to twice the
        # rank of the farthest success.
        success_rank = int(((new_deficits == 0) * torch.arange(1, end + 1, device=indices.device)).max())
        start, end = end, max(int((deficits < max_gain).sum()), 2 * success_rank)
    return max(max_gain, _GAIN_RETENTION[stage.algorithm] * previous_max_gain)
