"""The Square attack of Andriushchenko, Croce, Flammarion and Hein (2020), which needs no gradients."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import torch
from torch import Tensor

from attacks.base import validate_count
from attacks.budget_attack import BudgetAttack
from attacks.budget_search import BudgetSearch, Optimizer, OptimizerState
from attacks.loop import StepLoop
from attacks.norm_ball import LinfBall, NormBall, compute_l2_norm, sample_uniform
from attacks.objective import Model, Objective

# The square's area, as a fraction of the image's. Its reciprocal grows linearly with the step.
_INITIAL_AREA = 0.8
_WARM_START_AREA = 0.1
_FINAL_AREAS = {"linf": 0.003, "l2": 0.02}

_MIN_L2_SIDE = 3
_INITIAL_L2_TILES = 5  # Per side.
_MAX_BUMP_SHARPNESS = 48  # Each step samples a sharpness: sparse images need narrow bumps, photos wide ones.
_RANDOM_TABLE_ROWS = 2**14


@dataclass(frozen=True)
class Square(BudgetAttack):
    """Random search: resamples the perturbation in a random square, and keeps it if the margin grows.

    It reads only the model's logits. An image leaves the batch as soon as it is misclassified.

    Args:
        epsilon: The largest perturbation, in `norm`, for pixels in [0, 1].
        norm: "linf" or "l2".
        quantize: Search only 8-bit images. False is the literature's protocol.
        steps: Forward passes per run.
        restarts: Runs from different random starts.
    """

    _: KW_ONLY
    steps: int = 5000
    restarts: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_count("steps", self.steps, 1)
        validate_count("restarts", self.restarts, 1)

    def run_search(self, search: BudgetSearch) -> None:
        search.run_restarts(create_square_optimizer(search, self.steps), self.restarts)


@dataclass(frozen=True)
class _State(OptimizerState):
    table_offset: Tensor  # the row of the random table that the first step reads


def create_square_optimizer(
    search: BudgetSearch, step_count: int, warm_start: bool = False
) -> Optimizer[_State]:
    """With `warm_start` a run starts at the best point so far instead of a random one, with small squares."""
    channel_count, height, width = search.images.shape[1:]
    initial_area = _WARM_START_AREA if warm_start else _INITIAL_AREA
    areas = 1 / torch.linspace(1 / initial_area, 1 / _FINAL_AREAS[search.norm], step_count)
    min_side = 1 if search.norm == "linf" else _MIN_L2_SIDE
    sides = (areas * height * width).sqrt().round().clamp_min(min_side).to(search.images)
    # Steps read their random numbers from a table, so they need neither a generator nor the host.
    # Its columns: two window positions, an orientation, a sharpness, and a sign for each channel.
    table = torch.rand(_RANDOM_TABLE_ROWS, 6 + channel_count).to(search.images)

    def create_state(ball: NormBall, objective: Objective, best_points: Tensor) -> _State:
        return _State(
            ball,
            objective,
            step_index=torch.zeros_like(objective.classes),
            best_point=best_points if warm_start else _sample_start(ball),
            best_margin=best_points.new_full([len(best_points)], -math.inf),
            table_offset=(sample_uniform(ball.center)[:, 0, 0, 0] * _RANDOM_TABLE_ROWS).long(),
        )

    loop = StepLoop(search.model, partial(_take_step, sides, table))
    return Optimizer("square", step_count, create_state, loop)


def _sample_start(ball: NormBall) -> Tensor:
    """Return vertical stripes for L∞, and a grid of bump pairs for L2, with random signs."""
    signs = (sample_uniform(ball.center) - 0.5).sign()
    if isinstance(ball, LinfBall):
        return ball.upper.where(signs[:, :, :1] > 0, ball.lower)
    height, width = signs.shape[2:]
    side = max(min(height, width) // _INITIAL_L2_TILES, _MIN_L2_SIDE)
    rows, columns = (
        torch.arange(height, device=signs.device)[:, None],
        torch.arange(width, device=signs.device),
    )
    bumps = _compute_bumps((rows % side + 0.5) / side, (columns % side + 0.5) / side)
    direction = ball.normalize_gradient(signs[:, :, rows // side, columns // side] * bumps**3)
    return ball.round_points(ball.project(ball.center.add(direction, alpha=ball.epsilon)))


@torch.no_grad()
def _take_step(sides: Tensor, table: Tensor, model: Model, state: _State) -> _State:
    uniform = table[(state.table_offset + state.step_index) % len(table), :, None, None]
    side = sides[state.step_index].view(-1, 1, 1, 1)
    side = side * (state.step_index > 0).view_as(side)  # The first step evaluates the start itself.
    if isinstance(state.ball, LinfBall):
        candidate = _propose_linf(state.ball, state.best_point, side, uniform)
    else:
        candidate = _propose_l2(state.ball, state.best_point, side, uniform)
    margin = state.objective.compute_margin(model(candidate))
    is_best = margin >= state.best_margin  # Accepting ties lets the search cross a plateau.
    return replace(
        state,
        step_index=state.step_index + 1,
        best_point=state.best_point.lerp(candidate, is_best.view_as(side).float()),
        best_margin=margin.where(is_best, state.best_margin),
    )


def _propose_linf(ball: LinfBall, points: Tensor, side: Tensor, uniform: Tensor) -> Tensor:
    """Set each channel of the window to its upper or its lower bound."""
    rows, columns, window = _locate_window(points, side, uniform[:, :2])
    # The first channel moves away from the bound that the window's center is at, so no query repeats a point.
    row, column = (rows - 0.5).abs().flatten(1).argmin(1), (columns - 0.5).abs().flatten(1).argmin(1)
    center = (row * points.shape[3] + column)[:, None]
    current, lower, upper = (image.flatten(1).gather(1, center) for image in (points, ball.lower, ball.upper))
    is_upper = torch.cat([(2 * current < lower + upper).view_as(side), uniform[:, 7:] > 0.5], dim=1)
    return points.lerp(ball.lower.lerp(ball.upper, is_upper.float()), window)


def _propose_l2(ball: NormBall, points: Tensor, side: Tensor, uniform: Tensor) -> Tensor:
    """In each channel, move the perturbation of a second window, and the unused budget, into the first."""
    rows, columns, window = _locate_window(points, side, uniform[:, :2])
    both_windows = window.maximum(_locate_window(points, side, uniform[:, 2:4])[2])
    bumps = _compute_bumps(rows, columns).where(uniform[:, 4:5] > 0.5, _compute_bumps(columns, rows))
    bumps = bumps.sign() * bumps.abs() ** _MAX_BUMP_SHARPNESS ** uniform[:, 5:6]
    perturbation = points - ball.center

    unused = (ball.epsilon**2 - compute_l2_norm(perturbation).square()).relu() / points.shape[1]
    norm = (unused + (perturbation * both_windows).square().sum((2, 3), keepdim=True)).sqrt()
    update = _normalize_channels(bumps.where(window > 0, 0)) * (uniform[:, 6:] - 0.5).sign()
    update = _normalize_channels(update + _normalize_channels(perturbation * window))
    candidate = ball.center + (perturbation * (1 - both_windows)).addcmul_(update, norm)
    return ball.round_points(ball.project(candidate))


def _locate_window(images: Tensor, side: Tensor, position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return row and column coordinates that run from 0 to 1 across a square window, and its mask.

    The mask is float: selecting with `lerp` is exact for weights of 0 and 1, and faster than `where`.
    """

    def compute_coordinates(size: int, fraction: Tensor) -> Tensor:
        length = side.clamp_max(size)
        start = (fraction * (size - length + 1)).floor()
        return (torch.arange(0.5, size, device=images.device) - start) / length

    rows = compute_coordinates(images.shape[2], position[:, :1]).transpose(2, 3)
    columns = compute_coordinates(images.shape[3], position[:, 1:])
    return rows, columns, ((rows - 0.5).abs() < 0.5).float() * ((columns - 0.5).abs() < 0.5).float()


def _compute_bumps(along: Tensor, across: Tensor) -> Tensor:
    """Return a positive and a negative bump, side by side in the unit square."""
    return (2 * math.pi * along).sin() * (math.pi * across).sin()


def _normalize_channels(images: Tensor) -> Tensor:
    return images * (images.square().sum((2, 3), keepdim=True) + 1e-20).rsqrt()
