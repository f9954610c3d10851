"""Fixed-budget attacks that take constant steps along the cross-entropy's gradient, or along its sign."""

import math
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from attacks.base import GradientAttack, validate_budget, validate_count
from attacks.loop import StepLoop
from attacks.norm_ball import Norm, NormBall, create_norm_ball
from attacks.objective import Model, Objective, compute_margin_gradient
from attacks.tensor_batch import TensorBatch
from pixward.errors import validate_range

_DEFAULT_PATH_LENGTH = 2.5  # In units of epsilon, as in Madry et al.


@dataclass(frozen=True)
class FGSM(GradientAttack):
    """One step of the full budget (Goodfellow, Shlens and Szegedy); the detection paper's FGS.

    Args:
        epsilon: The largest change of a pixel, which also holds after rounding.
    """

    epsilon: float

    def __post_init__(self) -> None:
        validate_budget(self.epsilon)

    def perturb(self, model: Model, images: Tensor, objective: Objective) -> Tensor:
        return PGD(self.epsilon, 1, self.epsilon, random_start=False).perturb(model, images, objective)


@dataclass(frozen=True)
class _State(TensorBatch):
    ball: NormBall
    objective: Objective
    point: Tensor


@dataclass(frozen=True)
class PGD(GradientAttack):
    """Projected gradient descent (Madry et al.). Without the random start it is the detection paper's IFGS.

    Args:
        epsilon: The largest perturbation, in `norm`, which also holds after rounding.
        steps: The number of gradients.
        step_size: The length of one step, in `norm`; by default 2.5 · epsilon / steps.
        random_start: Start at a random point within the budget.
        norm: "linf" or "l2".
    """

    epsilon: float
    steps: int = 20
    step_size: float | None = None
    random_start: bool = True
    norm: Norm = "linf"

    def __post_init__(self) -> None:
        validate_budget(self.epsilon, self.norm)
        validate_count("steps", self.steps, 1)
        validate_range("step_size", self.step_size, 0, 1 if self.norm == "linf" else math.inf)

    def perturb(self, model: Model, images: Tensor, objective: Objective) -> Tensor:
        ball = create_norm_ball(images, self.epsilon, self.norm, quantize=True)
        state = _State(ball, objective, ball.sample_points() if self.random_start else images)
        return ball.round_points(StepLoop(model, self._take_step).run_steps(state, self.steps).point)

    def _take_step(self, model: Model, state: _State) -> _State:
        default_step_size = _DEFAULT_PATH_LENGTH * self.epsilon / self.steps
        step_size = default_step_size if self.step_size is None else self.step_size
        compute_margin = partial(state.objective.compute_margin, temperature=1)
        *_, gradient = compute_margin_gradient(model, state.point, compute_margin)
        point = state.point.add(state.ball.normalize_gradient(gradient), alpha=step_size)
        return replace(state, point=state.ball.project(point))
