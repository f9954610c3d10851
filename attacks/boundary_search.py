"""Follow the decision boundary toward the original image, evaluating only 8-bit images.

Here an image is a flat row on the 0–255 scale, and a per-image scalar has the shape N × 1. `FastL2` gives
the equations. The constants come from a search for the least L2 on validation images of MNIST, CIFAR-10
and photos.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from attacks.base import disable_tf32
from attacks.loop import StepLoop
from attacks.objective import Model, Objective, compute_margin_gradient
from attacks.tensor_batch import TensorBatch

_CLEARANCE = 1e-3  # Times the logits' standard deviation: a margin that another device does not undo.

# The temperature of the soft margin.
_TARGETED_TEMPERATURE = 0.65
_UNTARGETED_TEMPERATURE = 0.15
_TEMPERATURE_DECAY_EXPONENT = 1.5
_DEFICIT_TEMPERATURE = 0.75
_MIN_TEMPERATURE = 1e-4
_SOFT_MARGIN_WEIGHT = 1 / 3

# Shrinking the perturbation.
_DAMPING_GAIN = 4

# Slowing the schedule.
_NONLINEARITY_SMOOTHING = 0.5
_NONLINEARITY_DECAY_OFFSET = 0.1
_HALF_SPEED_NONLINEARITY = 0.4
_ACCELERATOR_SEGMENT_STEPS = 4

# Restoring the margin.
_SURPLUS_RELEASE = 0.7
_BASE_MAX_STEP = 160  # In L2. The linear approximation of a network holds no further.
_MAX_STEP_GROWTH = 0.4
_LINE_SEARCH_STEPS = 8
_LINE_SEARCH_LOG_RANGE = 8

# The final steps.
_MAX_FINAL_STEPS = 12
_INITIAL_OVERSHOOT = 0.002
_DISTANCE_TOLERANCE = 1.02

_TINY = 1e-20


@dataclass(frozen=True)
class SearchState(TensorBatch):
    objective: Objective
    image_shape: torch.Size
    origin: Tensor
    point: Tensor  # before rounding
    direction: Tensor  # the gradient, with momentum
    step_index: Tensor
    progress: Tensor  # the position in the schedule, in steps at full speed
    nonlinearity: Tensor  # the moving average of the damping, relative to the shrink rate
    best_point: Tensor  # the nearest adversarial point
    best_distance: Tensor  # infinite until there is one

    @classmethod
    def from_images(cls, originals: Tensor, objective: Objective, start: Tensor) -> Self:
        origin, point = 255 * originals.flatten(1), 255 * start.flatten(1)
        zeros = torch.zeros_like(point[:, :1])
        direction = torch.zeros_like(point)
        shape = originals.shape[1:]
        return cls(objective, shape, origin, point, direction, zeros, zeros, zeros, point, zeros + math.inf)

    def to_images(self, points: Tensor) -> Tensor:
        return (points / 255).view(-1, *self.image_shape)


@dataclass(frozen=True)
class BoundarySearch:
    """Each step shrinks the perturbation, then restores the margin along the gradient.

    Args:
        model: Maps images to logits.
        steps: The length of the schedule. With 0, only `finalize_examples` takes steps.
        shrink_rate: The fraction of the perturbation that the first step removes. It decays to nearly 0.
        max_steps: If given, an image's schedule slows down to at most this many steps while the linear
            approximation of the model is inaccurate.
        momentum: The weight of the previous direction.
        min_shrink_fraction: The fraction of `shrink_rate` that does not decay.
    """

    model: Model
    steps: int = 0
    shrink_rate: float = 0
    max_steps: int | None = None
    momentum: float = 0.47
    min_shrink_fraction: float = 0.03

    def run_schedule(self, state: SearchState) -> SearchState:
        """Run each image to the end of its schedule."""
        loop = StepLoop(self.model, self._take_step)
        state = loop.run_steps(state, self.steps).map_tensors(Tensor.clone)
        while len(indices := (state.progress < self.steps).nonzero()[:, 0]):
            # On an accelerator, selecting rows synchronizes with the host.
            segment_steps = 1 if indices.is_cpu else _ACCELERATOR_SEGMENT_STEPS
            state.assign_rows(indices, loop.run_steps(state.select_rows(indices), segment_steps))
        return state

    @disable_tf32()
    def finalize_examples(self, state: SearchState) -> tuple[Tensor, Tensor]:
        """Step with growing overshoot where there is no example yet, or the last point is much nearer.

        Returns the examples, with the originals where there is still none, and a mask of the examples.
        """
        if state.point.is_cuda and self.steps:
            state = self._discard_unverified(state)
        originals, best_points = state.to_images(state.origin), state.best_point.clone()
        success_mask = state.best_distance[:, 0].isfinite()
        indices = torch.arange(len(best_points), device=best_points.device)
        for attempt in range(_MAX_FINAL_STEPS):
            distance = _compute_norm(state.point.round() - state.origin)
            unfinished = (state.best_distance > _DISTANCE_TOLERANCE * distance).nonzero()[:, 0]
            if not len(unfinished):
                break
            indices, state = indices[unfinished], state.select_rows(unfinished)
            state = self._take_step(self.model, state, overshoot=_INITIAL_OVERSHOOT * 2**attempt)
            best_points[indices], success_mask[indices] = (
                state.best_point,
                state.best_distance[:, 0].isfinite(),
            )
        return state.to_images(best_points).where(success_mask.view(-1, 1, 1, 1), originals), success_mask

    @torch.no_grad()
    def _discard_unverified(self, state: SearchState) -> SearchState:
        """`run_schedule` may have run with TF32, whose rounding error can exceed the clearance."""
        logits = self.model(state.to_images(state.best_point))
        is_unverified = state.objective.compute_margin(logits) <= _CLEARANCE / 2 * logits.std(1)
        return replace(state, best_distance=state.best_distance.masked_fill(is_unverified[:, None], math.inf))

    def _compute_speed(self, state: SearchState) -> Tensor | float:
        """Return the schedule's advance in this step: at most 1, and enough to end within `max_steps`."""
        if self.max_steps is None:
            return 1
        min_speed = (self.steps - state.progress) / (self.max_steps - state.step_index).clamp_min(1)
        return min_speed.maximum(1 / (1 + (state.nonlinearity / _HALF_SPEED_NONLINEARITY).square()))

    def _take_step(self, model: Model, state: SearchState, overshoot: float = 0) -> SearchState:
        step_index, rounded = state.step_index + 1, state.point.round()
        progress = state.progress + self._compute_speed(state)
        decay = (1 + (math.pi * (progress / max(self.steps, 1)).clamp_max(1)).cos()) / 2
        logits, soft_margin, gradient = compute_margin_gradient(
            model,
            state.to_images(rounded),
            lambda logits: _compute_soft_margin(state.objective, logits, decay),
        )
        gradient, clearance = gradient.flatten(1), _CLEARANCE * logits.std(1, keepdim=True)
        margin, distance = (
            state.objective.compute_margin(logits)[:, None],
            _compute_norm(rounded - state.origin),
        )
        is_best = (margin > clearance) & (distance < state.best_distance)

        # The factor 255 converts to the gradient's units, which are those of pixels in [0, 1].
        blended_margin = margin.lerp(soft_margin[:, None], _SOFT_MARGIN_WEIGHT)
        margin_deficit = 255 * (2 * clearance - blended_margin).nan_to_num(0)
        direction = gradient.lerp(state.direction, self.momentum * (step_index > 1))
        # Reduce the shrink rate as margin_deficit grows: the linear approximation is less accurate there.
        damping = _DAMPING_GAIN * margin_deficit.relu() / (_compute_norm(gradient) * distance + _TINY)
        nonlinearity = damping.clamp_max(1) / (decay + _NONLINEARITY_DECAY_OFFSET)
        shrink_rate = self.shrink_rate * (decay + self.min_shrink_fraction * (progress < self.steps))
        shrunk = state.point.lerp(state.origin, shrink_rate / (1 + damping))

        # Pixels that the direction pushes against 0 or 255 cannot contribute.
        free_direction = direction * ((shrunk - 127.5).mul_(direction.sign()) < 127)
        gradient_norm = _compute_norm(free_direction).clamp_min(_TINY)
        required_gain = margin_deficit.maximum(_SURPLUS_RELEASE * margin_deficit)
        required_gain = required_gain + overshoot * distance * gradient_norm
        point = _search_line(
            shrunk,
            unit_direction=free_direction.div_(gradient_norm),
            max_length=_BASE_MAX_STEP + _MAX_STEP_GROWTH * distance,
            normal=direction,
            level=_compute_dot(direction, rounded) + required_gain,
        )
        return replace(
            state,
            point=point,
            direction=direction,
            step_index=step_index,
            progress=progress,
            nonlinearity=nonlinearity.lerp(state.nonlinearity, _NONLINEARITY_SMOOTHING),
            best_point=rounded.where(is_best, state.best_point),
            best_distance=distance.where(is_best, state.best_distance),
        )


def _compute_soft_margin(objective: Objective, logits: Tensor, decay: Tensor) -> Tensor:
    """A soft maximum opposes all other classes at once. It hardens near the end and near the boundary."""
    logit_std = logits.detach().std(1, keepdim=True)
    margin_deficit = (-objective.compute_margin(logits.detach())[:, None]).relu().minimum(logit_std)
    initial_temperature = _TARGETED_TEMPERATURE if objective.targeted else _UNTARGETED_TEMPERATURE
    scheduled = initial_temperature * decay**_TEMPERATURE_DECAY_EXPONENT * logit_std
    return objective.compute_margin(
        logits, scheduled + _DEFICIT_TEMPERATURE * margin_deficit + _MIN_TEMPERATURE
    )


def _search_line(
    start: Tensor, unit_direction: Tensor, max_length: Tensor, normal: Tensor, level: Tensor
) -> Tensor:
    """Return the first point along the line whose clipped and rounded value has ⟨point, normal⟩ ≥ `level`.

    Rounding is part of the search, because most pixels of a minimal perturbation move by less than one level.
    """
    length, trial = max_length, torch.empty_like(start)
    for bisection in range(1, 1 + _LINE_SEARCH_STEPS):
        shorter = length * math.exp(-_LINE_SEARCH_LOG_RANGE / 2**bisection)
        torch.addcmul(start, unit_direction, shorter, out=trial).clamp_(0, 255).round_()
        length = shorter.where(_compute_dot(trial, normal) >= level, length)
    return start.addcmul_(unit_direction, length).clamp_(0, 255)


def _compute_dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)


def _compute_norm(rows: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return norm
