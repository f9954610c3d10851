"""The state of a fixed-budget attack: each image's best verified point inside its norm ball."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from attacks.base import (
    Classifier,
    Result,
    disable_tf32,
    get_inputs_per_image,
    wrap_with_logit_validation,
)
from attacks.loop import StepLoop
from attacks.norm_ball import Norm, NormBall, create_norm_ball
from attacks.objective import MissingGradientError, Objective, compute_margin_gradient
from attacks.tensor_batch import TensorBatch
from pixward.errors import PixwardError
from pixward.metrics import compute_l2
from pixward.runtime.batching import get_chunk_size
from pixward.runtime.seeding import fork_rng

COMPONENT_NAMES = ("clean", "apgd", "apgd_targeted", "square")

_CLEARANCE = 2e-3  # Times the logits' standard deviation: a margin that another device does not undo.
_POOL_PIXELS = 2**22  # Bounds the memory of the optimizer states that exist at one time.
_GRADIENT_PROBE_IMAGES = 16
_MAX_SEGMENT_STEPS = 100
_MIN_ACCELERATOR_SEGMENT_STEPS = 10  # Removing rows synchronizes with the host.

# For a random model.
_RANDOMNESS_PROBE_IMAGES = 2
_RANDOMNESS_PROBE_CALLS = 10  # A random flip gives the same output twice in half of the cases.
_STEP_SAMPLES = 4
_VERIFICATION_SAMPLES = 16
_VERIFICATION_QUANTILE = 0.1
_FINAL_SAMPLES = 63


@dataclass(frozen=True)
class BudgetResult(Result):
    margin: Tensor  # of `images`; where the attack failed, the largest that it reached
    component: Tensor  # the index in COMPONENT_NAMES of what found the example, or −1 where none did
    is_random_model: bool


class Progress(NamedTuple):
    component: str
    fraction: float  # an estimate of the completed work, in [0, 1], which never decreases
    robust_count: int  # images with no adversarial example so far


type ProgressHook = Callable[[Progress], None]


@dataclass(frozen=True)
class OptimizerState(TensorBatch):
    ball: NormBall
    objective: Objective
    step_index: Tensor
    best_point: Tensor
    best_margin: Tensor


@dataclass(frozen=True)
class Optimizer[State: OptimizerState]:
    """One run of APGD or Square. `create_state` takes the ball, the objective and the best points so far."""

    component: str
    step_count: int
    create_state: Callable[[NormBall, Objective, Tensor], State]
    loop: StepLoop[State]
    target_class_count: int = (
        0  # if positive, an untargeted objective gets one run for each of the nearest classes
    )


class BudgetSearch:
    """Runs optimizers on subsets of the images, verifies their points, and keeps each image's best.

    Attributes:
        model: The model that optimizers query. For a random model it averages several samples.
        points: Each image's best point.
        margins: Their verified margins.
    """

    def __init__(
        self,
        model: Classifier,
        images: Tensor,
        objective: Objective,
        epsilon: float,
        norm: Norm,
        quantize: bool,
        on_progress: ProgressHook | None,
    ) -> None:
        self.objective, self._on_progress = objective, on_progress
        self.epsilon, self.norm, self.quantize = epsilon, norm, quantize
        self.images = images.detach().float().contiguous()
        self._sample_outputs = wrap_with_logit_validation(model, objective)
        self._chunk_size = get_chunk_size(images, get_inputs_per_image(model))
        self._pool_size = max(self._chunk_size, _POOL_PIXELS // images[0, 0].numel())
        self._progress_range, self._progress = (0.0, 1.0), 0.0

        self.is_random_model = self._detect_randomness()
        self.model = self._average_outputs if self.is_random_model else self._sample_outputs
        if self.is_random_model:
            self._chunk_size = max(1, self._chunk_size // _STEP_SAMPLES)

        self.points = torch.cat([*map(self._round_originals, self.images.split(self._pool_size))])
        self.margins, self._class_margins = self._verify_points(self.points, objective)
        self._components = torch.zeros_like(objective.classes)
        self.clearance = _CLEARANCE * self._class_margins.std(1).nan_to_num(0, 0).median().item()

    def has_gradient(self) -> bool:
        """Return False if the input gradient is missing, or is zero at random points near several images."""
        indices = slice(min(_GRADIENT_PROBE_IMAGES, self._chunk_size))
        with fork_rng(0):
            points = self._create_ball(self.images[indices]).sample_points()
        compute_margin = self.objective.select_rows(indices).compute_margin
        try:
            return bool(compute_margin_gradient(self.model, points, compute_margin)[2].any())
        except MissingGradientError:
            return False

    def list_unsolved(self) -> Tensor:
        return (self.margins <= self.clearance).nonzero()[:, 0]

    def set_progress_range(self, start: float, end: float) -> None:
        """Set the part of `Progress.fraction` that the next call of `run_optimizer` covers."""
        self._progress_range = start, end

    def run_optimizer[State: OptimizerState](self, optimizer: Optimizer[State], indices: Tensor) -> None:
        """Attack the images at `indices`, and update `points` and `margins`."""
        target_classes = None
        if optimizer.target_class_count and not self.objective.targeted:
            ranking = self._rank_wrong_classes(indices)[:, : optimizer.target_class_count]
            indices, target_classes = indices.repeat(ranking.shape[1]), ranking.T.flatten()
        for pool_start in range(0, len(indices), self._pool_size):
            pool = torch.arange(len(indices), device=indices.device)[pool_start:][: self._pool_size]
            pool_fraction = len(pool) / len(indices)
            if not len(pool := pool[self.margins[indices[pool]] <= self.clearance]):
                continue
            objective = self.objective.select_rows(image_indices := indices[pool])
            state = optimizer.create_state(
                self._create_ball(self.images[image_indices]),
                replace(objective, target_classes=None if target_classes is None else target_classes[pool]),
                self.points[image_indices],
            )
            points = state.best_point.clone()
            for completed_steps in self._run_segments(optimizer, state, points):
                fraction = pool_start / len(indices) + pool_fraction * completed_steps / optimizer.step_count
                self._report_progress(optimizer.component, fraction)
            self._keep_improvements(image_indices, points, state.ball, objective, optimizer.component)

    def run_restarts[State: OptimizerState](self, optimizer: Optimizer[State], restart_count: int) -> None:
        """Attack all unsolved images `restart_count` times."""
        for restart in range(restart_count):
            self.set_progress_range(restart / restart_count, (restart + 1) / restart_count)
            self.run_optimizer(optimizer, self.list_unsolved())

    def get_result(self) -> BudgetResult:
        margins = self.margins
        if self.is_random_model:  # The search selected favorable samples, so new ones verify it.
            margins, _ = self._verify_points(self.points, self.objective, _FINAL_SAMPLES, quantile=0.5)
        success = margins > 0
        if self._on_progress:
            self._on_progress(Progress(COMPONENT_NAMES[-1], 1.0, int((~success).sum())))
        distance, components = compute_l2(self.points, self.images), self._components.where(success, -1)
        return BudgetResult(self.points, success, distance, margins, components, self.is_random_model)

    def _rank_wrong_classes(self, indices: Tensor) -> Tensor:
        """Return each image's wrong classes, starting with the one that came closest to its label."""
        margins = self._class_margins[indices].scatter(1, self.objective.classes[indices, None], -math.inf)
        return margins.argsort(dim=1, descending=True, stable=True)[:, :-1]

    def _run_segments[State: OptimizerState](
        self, optimizer: Optimizer[State], state: State, points: Tensor
    ) -> Iterator[int]:
        """Write each row's best point to `points`, and yield the number of completed steps on the way.

        The steps run in segments of growing length. After each, solved rows are removed and the others are
        split into equal chunks again, so that the model's batches stay full.
        """
        indices, completed_steps = torch.arange(len(points), device=points.device), 0
        min_segment_steps = 1 if points.is_cpu else _MIN_ACCELERATOR_SEGMENT_STEPS
        stop_margin = math.inf if self.is_random_model else 2 * self.clearance
        while completed_steps < optimizer.step_count and len(indices):
            segment_steps = min(max(completed_steps // 2, min_segment_steps), _MAX_SEGMENT_STEPS)
            segment_steps = min(segment_steps, optimizer.step_count - completed_steps)
            size = math.ceil(len(indices) / max(1, round(len(indices) / self._chunk_size)))
            try:
                state = state.concatenate(
                    optimizer.loop.run_steps(state.select_rows(slice(start, start + size)), segment_steps)
                    for start in range(0, len(indices), size)
                )
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self._chunk_size = size // 2
                continue
            points[indices] = state.best_point
            if len(unsolved := (state.best_margin <= stop_margin).nonzero()[:, 0]) < len(indices):
                indices, state = indices[unsolved], state.select_rows(unsolved)
            completed_steps += segment_steps
            yield completed_steps

    def _keep_improvements(
        self, indices: Tensor, points: Tensor, ball: NormBall, objective: Objective, component: str
    ) -> None:
        """`indices` may repeat. A point counts only if it lies in the ball and in the pixel range."""
        margins, class_margins = self._verify_points(points, objective)
        is_valid = ball.contains(points) & (points == points.clamp(0, 1)).all((1, 2, 3))
        margins = margins.where(is_valid, -math.inf)
        self._class_margins.scatter_reduce_(
            0, indices[:, None].expand_as(class_margins), class_margins, "amax"
        )

        order = margins.argsort(stable=True)
        ranks = torch.arange(len(order), device=order.device)
        best_ranks = torch.full_like(self._components, -1).scatter_reduce_(0, indices[order], ranks, "amax")
        run_indices = order[best_ranks[best_ranks >= 0]]  # each image's best run
        run_indices = run_indices[margins[run_indices] > self.margins[indices[run_indices]]]
        indices = indices[run_indices]
        self._components[indices[self.margins[indices] <= 0]] = COMPONENT_NAMES.index(component)
        self.points[indices], self.margins[indices] = points[run_indices], margins[run_indices]

    @torch.no_grad()
    def _verify_points(
        self,
        points: Tensor,
        objective: Objective,
        sample_count: int = _VERIFICATION_SAMPLES,
        quantile: float = _VERIFICATION_QUANTILE,
    ) -> tuple[Tensor, Tensor]:
        """Return the margins with TF32 disabled, and each logit's lead over the label's.

        For a random model the margin is a quantile over `sample_count` samples.
        """
        with disable_tf32():
            samples = [
                torch.cat([*map(self._sample_outputs, points.split(self._chunk_size))])
                for _ in range(sample_count if self.is_random_model else 1)
            ]
        margins = torch.stack([*map(objective.compute_margin, samples)]).nan_to_num(-math.inf)
        logits = objective.get_logits(torch.stack(samples).mean(0))
        margin = margins.sort(0).values[int(quantile * len(samples))]
        return margin, (logits - logits.gather(1, objective.classes[:, None])).nan_to_num(torch.finfo().min)

    @torch.no_grad()
    def _detect_randomness(self) -> bool:
        images = self.images[:_RANDOMNESS_PROBE_IMAGES]
        first = self._sample_outputs(images)
        differences = (
            (self._sample_outputs(images) - first).abs().max() for _ in range(_RANDOMNESS_PROBE_CALLS)
        )
        return any(difference > _CLEARANCE * first.std(1).mean() for difference in differences)

    def _average_outputs(self, images: Tensor) -> Tensor:
        # Separate calls, because a model may use one sample of its randomness for a whole batch.
        return torch.stack([self._sample_outputs(images) for _ in range(_STEP_SAMPLES)]).mean(0)

    def _create_ball(self, images: Tensor) -> NormBall:
        return create_norm_ball(images, self.epsilon, self.norm, self.quantize)

    def _round_originals(self, images: Tensor) -> Tensor:
        ball = self._create_ball(images)
        if not ball.contains(points := ball.round_points(images)).all():
            raise PixwardError(
                f"No 8-bit image lies within epsilon={self.epsilon:g} of these images. "
                "Round them to 8 bits first, or pass quantize=False."
            )
        return points

    def _report_progress(self, component: str, fraction: float) -> None:
        if self._on_progress:
            start, end = self._progress_range
            self._progress = max(self._progress, start + (end - start) * fraction)
            self._on_progress(Progress(component, self._progress, int((self.margins <= 0).sum())))
