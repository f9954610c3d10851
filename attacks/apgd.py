"""Auto-PGD, from Croce and Hein, "Reliable Evaluation of Adversarial Robustness …" (2020)."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import torch
from torch import Tensor

from attacks.base import validate_count
from attacks.budget_attack import BudgetAttack
from attacks.budget_search import BudgetSearch, Optimizer, OptimizerState
from attacks.loop import StepLoop
from attacks.norm_ball import NormBall
from attacks.objective import Model, Objective, compute_margin_gradient

_STEP_WEIGHT = 0.75  # The paper's α; the rest is momentum.
_MIN_INCREASE_FRACTION = 0.75  # Of the steps between checkpoints, as in the paper.
_TEMPERATURE = 0.05  # Times the logits' standard deviation.


@dataclass(frozen=True)
class APGD(BudgetAttack):
    """Projected gradient ascent with momentum, which halves an image's step size when its margin stalls.

    The loss is the logit margin. Like the paper's DLR loss it is unaffected by the logits' scale, and it
    also exists for two classes. An image leaves the batch as soon as it is misclassified.

    Args:
        epsilon: The largest perturbation, in `norm`, for pixels in [0, 1].
        norm: "linf" or "l2".
        quantize: Search only 8-bit images. False is the literature's protocol.
        steps: Gradients per run.
        restarts: Runs from different random starts.
        target_class_count: If positive, each restart has one targeted run for each of this many most likely
            wrong classes: the paper's APGD-T. It has no effect when the call passes `targets`.
    """

    _: KW_ONLY
    steps: int = 100
    restarts: int = 1
    target_class_count: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_count("steps", self.steps, 1)
        validate_count("restarts", self.restarts, 1)
        validate_count("target_class_count", self.target_class_count, 0)

    def run_search(self, search: BudgetSearch) -> None:
        search.run_restarts(create_apgd_optimizer(search, self.steps, self.target_class_count), self.restarts)


@dataclass(frozen=True)
class _State(OptimizerState):
    point: Tensor
    previous_point: Tensor
    previous_margin: Tensor
    best_gradient: Tensor
    step_size: Tensor
    increase_count: Tensor  # steps since the last checkpoint that raised the margin
    required_margin: Tensor  # the step size is halved at the next checkpoint unless best_margin exceeds it


def create_apgd_optimizer(
    search: BudgetSearch, step_count: int, target_class_count: int = 0, warm_start: bool = False
) -> Optimizer[_State]:
    """With `warm_start` a run starts at the best point so far, with half the step size."""
    intervals = torch.tensor(_list_checkpoint_intervals(step_count), device=search.images.device)

    def create_state(ball: NormBall, objective: Objective, best_points: Tensor) -> _State:
        start = best_points if warm_start else ball.sample_points()
        no_margin = start.new_full([len(start)], -math.inf)
        return _State(
            ball,
            objective,
            step_index=torch.zeros_like(objective.classes),
            best_point=best_points,
            best_margin=no_margin,
            point=start,
            previous_point=start,
            previous_margin=no_margin,
            best_gradient=torch.zeros_like(start),
            step_size=torch.full_like(no_margin, (1 if warm_start else 2) * ball.epsilon),
            increase_count=torch.zeros_like(no_margin),
            required_margin=no_margin,
        )

    loop = StepLoop(search.model, partial(_take_step, intervals))
    return Optimizer(
        "apgd_targeted" if target_class_count else "apgd", step_count, create_state, loop, target_class_count
    )


def _list_checkpoint_intervals(step_count: int) -> list[int]:
    """Return for each step the length of the interval that ends with it, or 0 if it is not a checkpoint."""
    intervals, length = [0], max(int(0.22 * step_count), 1)
    while len(intervals) < step_count:
        intervals += [0] * (length - 1) + [length]
        length = max(length - max(int(0.03 * step_count), 1), int(0.06 * step_count), 1)
    return intervals[:step_count]


def _take_step(intervals: Tensor, model: Model, state: _State) -> _State:
    ball, objective = state.ball, state.objective

    def compute_soft_margin(outputs: Tensor) -> Tensor:
        spread = objective.get_logits(outputs.detach()).std(1, keepdim=True)
        return objective.compute_margin(outputs, _TEMPERATURE * spread + 1e-20)

    rounded = ball.round_points(state.point)
    outputs, _, gradient = compute_margin_gradient(model, rounded, compute_soft_margin)
    margin = objective.compute_margin(outputs)
    is_best = margin > state.best_margin
    best_margin = margin.where(is_best, state.best_margin)
    best_point = rounded.where(is_best.view(-1, 1, 1, 1), state.best_point)
    best_gradient = gradient.where(is_best.view(-1, 1, 1, 1), state.best_gradient)

    interval = intervals[state.step_index]
    is_checkpoint, increase_count = interval > 0, state.increase_count + (margin > state.previous_margin)
    is_oscillating = increase_count <= _MIN_INCREASE_FRACTION * interval
    is_halved = is_checkpoint & (is_oscillating | (best_margin <= state.required_margin))
    step_size = state.step_size / (1 + is_halved)
    point = best_point.where(is_halved.view(-1, 1, 1, 1), state.point)
    gradient = best_gradient.where(is_halved.view(-1, 1, 1, 1), gradient)

    target = ball.project(point.addcmul(ball.normalize_gradient(gradient), step_size.view(-1, 1, 1, 1)))
    momentum = (1 - _STEP_WEIGHT) * (state.step_index > 0).view(-1, 1, 1, 1)
    return replace(
        state,
        step_index=state.step_index + 1,
        best_point=best_point,
        best_margin=best_margin,
        point=ball.project(target.lerp_(2 * point - state.previous_point, momentum)),
        previous_point=point,
        previous_margin=margin,
        best_gradient=best_gradient,
        step_size=step_size,
        increase_count=increase_count * ~is_checkpoint,
        required_margin=best_margin.where(~is_halved, -math.inf).where(is_checkpoint, state.required_margin),
    )
