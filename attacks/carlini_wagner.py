"""The L2 attack of Carlini and Wagner, "Towards Evaluating the Robustness of Neural Networks" (2017)."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from attacks.base import GradientAttack, validate_count
from attacks.boundary_search import BoundarySearch, SearchState
from attacks.loop import StepLoop
from attacks.objective import Model, Objective, compute_margin_gradient
from attacks.tensor_batch import TensorBatch
from pixward.errors import validate_range

_ADAM_BETAS = 0.9, 0.999
_ADAM_EPSILON = 1e-8
_TANH_LIMIT = 0.999999  # atanh(±1) is infinite.
_CONST_GROWTH = 10
_ABORT_LOSS_RATIO = 0.9999
_WARM_START_ABORT_LOSS_RATIO = 0.98
_WARM_START_LEARNING_RATE_DECAY = 0.7


@dataclass(frozen=True)
class _AdamState(TensorBatch):
    """A per-image scalar has the shape N × 1 × 1 × 1."""

    originals: Tensor
    objective: Objective
    const: Tensor
    learning_rate: Tensor
    latent: Tensor  # the image in tanh space
    first_moment: Tensor
    second_moment: Tensor
    step_index: Tensor
    min_loss: Tensor
    best_point: Tensor  # the nearest adversarial point
    best_distance: Tensor  # squared, and infinite until there is one


@dataclass(frozen=True)
class CarliniWagner(GradientAttack):
    """Minimizes ‖δ‖² + c · max(κ − margin, 0) with Adam in tanh space, and searches for each image's c.

    The best example then takes the few steps that make it survive rounding. Where the attack fails it returns
    the original. The defaults are Carlini's.

    Args:
        confidence: κ, the margin in logits.
        binary_search_steps: The number of values of c to try.
        steps: Adam steps for each value.
        learning_rate: Adam's learning rate.
        initial_const: The first value of c.
        abort_early: Stop on an image once a tenth of `steps` has not lowered its loss.
        warm_start: Departs from the published algorithm to save gradients. Each search step starts at the
            best example so far, with a smaller learning rate, and stops as soon as it gains little.
    """

    confidence: float = 0
    binary_search_steps: int = 9
    steps: int = 1000
    learning_rate: float = 0.01
    initial_const: float = 0.001
    abort_early: bool = True
    warm_start: bool = False

    def __post_init__(self) -> None:
        validate_range("confidence", self.confidence, 0)
        validate_count("binary_search_steps", self.binary_search_steps, 1)
        validate_count("steps", self.steps, 1)
        validate_range("learning_rate", self.learning_rate, 0, exclusive=True)
        validate_range("initial_const", self.initial_const, 0, exclusive=True)

    def perturb(self, model: Model, images: Tensor, objective: Objective) -> Tensor:
        best_point, best_distance = images, images.new_full([len(images), 1, 1, 1], math.inf)
        const = torch.full_like(best_distance, self.initial_const)
        learning_rate = torch.full_like(best_distance, self.learning_rate)
        lower_const, upper_const = torch.zeros_like(const), best_distance
        loop = StepLoop(model, self._take_step)
        for _ in range(self.binary_search_steps):
            start = best_point if self.warm_start else images
            point, distance = self._minimize_loss(
                loop, _create_state(images, objective, start, const, learning_rate)
            )
            is_best, success_mask = distance < best_distance, distance.isfinite()
            best_point, best_distance = point.where(is_best, best_point), distance.minimum(best_distance)
            lower_const, upper_const = (
                lower_const.where(success_mask, const),
                const.where(success_mask, upper_const),
            )
            const = torch.where(
                upper_const.isfinite(), (lower_const + upper_const) / 2, _CONST_GROWTH * const
            )
            if self.warm_start:
                learning_rate = (_WARM_START_LEARNING_RATE_DECAY * learning_rate).where(
                    success_mask, learning_rate
                )

        indices, examples = best_distance.isfinite().nonzero()[:, 0], images.clone()
        state = SearchState.from_images(images, objective, best_point).select_rows(indices)
        examples[indices], _ = BoundarySearch(model).finalize_examples(state)
        return examples

    def _minimize_loss(self, loop: StepLoop[_AdamState], state: _AdamState) -> tuple[Tensor, Tensor]:
        """Return the nearest adversarial point and its squared distance, or infinity if there is none."""
        best_point, best_distance = state.best_point.clone(), state.best_distance.clone()
        indices, check_interval = (
            torch.arange(len(best_point), device=best_point.device),
            max(10, self.steps // 10),
        )
        abort_ratio = _WARM_START_ABORT_LOSS_RATIO if self.warm_start else _ABORT_LOSS_RATIO
        for completed_steps in range(0, self.steps, check_interval):
            previous_loss = state.min_loss
            state = loop.run_steps(state, min(check_interval, self.steps - completed_steps))
            best_point[indices], best_distance[indices] = state.best_point, state.best_distance
            if self.abort_early:
                improving = (state.min_loss < abort_ratio * previous_loss).nonzero()[:, 0]
                indices, state = indices[improving], state.select_rows(improving)
                if not len(indices):
                    break
        return best_point, best_distance

    def _take_step(self, model: Model, state: _AdamState) -> _AdamState:
        point = (2 * state.latent).sigmoid()  # (tanh + 1) / 2
        _, margin, gradient = compute_margin_gradient(model, point, state.objective.compute_margin)
        margin, perturbation = margin.view_as(state.const), point - state.originals
        distance = perturbation.square().sum((1, 2, 3), keepdim=True)
        is_best = (margin > 0) & (distance < state.best_distance)
        if self.warm_start:  # The start is adversarial already, which says nothing about this value of c.
            is_best &= state.step_index >= self.steps // 20

        # Autograd stops at the model's input. The rest of the chain rule takes half the operations by hand.
        gradient = perturbation.addcmul_(gradient, state.const * (margin <= 0), value=-0.5)
        gradient *= 4 * point.addcmul(point, point, value=-1)
        (beta1, beta2), step_index = _ADAM_BETAS, state.step_index + 1
        first_moment = state.first_moment.lerp(gradient, 1 - beta1)
        second_moment = state.second_moment.lerp(gradient.square(), 1 - beta2)
        denominator = (second_moment / (1 - beta2**step_index)).sqrt_().add_(_ADAM_EPSILON)
        step_size = state.learning_rate / (1 - beta1**step_index)
        return replace(
            state,
            latent=state.latent.addcmul(first_moment / denominator, step_size, value=-1),
            first_moment=first_moment,
            second_moment=second_moment,
            step_index=step_index,
            min_loss=state.min_loss.minimum(distance + state.const * (-margin).relu()),
            best_point=point.where(is_best, state.best_point),
            best_distance=distance.where(is_best, state.best_distance),
        )


def _create_state(
    originals: Tensor, objective: Objective, start: Tensor, const: Tensor, learning_rate: Tensor
) -> _AdamState:
    zeros, infinity = torch.zeros_like(originals), torch.full_like(const, math.inf)
    return _AdamState(
        originals,
        objective,
        const,
        learning_rate,
        latent=((2 * start - 1) * _TANH_LIMIT).atanh(),
        first_moment=zeros,
        second_moment=zeros,
        step_index=torch.zeros_like(const),
        min_loss=infinity,
        best_point=originals,
        best_distance=infinity,
    )
