"""A fixed-budget attack by an adversary who knows the detector. It measures protected accuracy."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from attacks.adaptive import EvasionObjective
from attacks.apgd import APGD
from attacks.base import (
    create_objective,
    disable_tf32,
    enable_attack_mode,
    get_inputs_per_image,
    validate_budget,
    validate_count,
)
from attacks.budget_search import BudgetResult, Progress, ProgressHook
from attacks.ensemble import Ensemble
from attacks.norm_ball import Norm, compute_l2_norm, create_norm_ball
from attacks.objective import Objective, compute_margin_gradient
from attacks.square import Square
from attacks.white_box import DetectorAttack
from pixward.detection import Detector, ViewDetector
from pixward.errors import require_type
from pixward.metrics import compute_l2
from pixward.runtime.batching import forward_in_chunks, get_chunk_count

INFORMED_COMPONENT_NAMES = ("clean", "transfer", "eot_pgd", "orthogonal_pgd", "eot_apgd", "square")

_UNREACHABLE_CONFIDENCE = 1e3  # κ, in logits. With it an attack does not stop at its first success.
_TARGET_CLASS_COUNT = 3
_VIEW_TEMPERATURE = 3  # In logits, of the soft minimum over the views.
_CLASSIFIER_SQUARE_STEP_FACTOR = 40  # Times `steps`. A query of the detector costs many more passes.
_DETECTOR_SQUARE_STEP_FACTOR = 6
_INITIAL_STEP_SIZE = 0.25  # Of PGD, times epsilon. It decays linearly to 0.
_MOMENTUM = 0.7  # Averages the gradient over the views of successive steps.

type _Stage = Callable[[Tensor, EvasionObjective, Tensor], Tensor]  # originals, objective, best points


@dataclass(frozen=True)
class Informed(DetectorAttack):
    """Searches within a budget for an image that is misclassified and not flagged.

    It first attacks the classifier alone, and continues with the images on which that succeeds: transfer of
    those examples, PGD that makes all views agree, orthogonal PGD (Bryniarski et al.), and APGD and Square on
    the joint margin. Every step samples new views (EOT). Each stage submits its example once, to new views,
    and `success` is true if any submission passed. Protected accuracy is the mean of `~success`.

    Args:
        epsilon: The largest perturbation, in `norm`, for pixels in [0, 1].
        norm: "linf" or "l2".
        quantize: Search only 8-bit images.
        steps: Gradients per run.
        full_suite: False omits `Ensemble`, the targeted runs and Square. That suffices for training
            examples, but overestimates protected accuracy.
    """

    epsilon: float
    norm: Norm = "linf"
    quantize: bool = True
    _: KW_ONLY
    steps: int = 50
    full_suite: bool = True

    def __post_init__(self) -> None:
        validate_budget(self.epsilon, self.norm)
        validate_count("steps", self.steps, 1)

    def __call__(
        self, model: Detector, images: Tensor, labels: Tensor, targets: Tensor | None = None
    ) -> BudgetResult:
        """The result's `component` indexes `INFORMED_COMPONENT_NAMES`."""
        require_type(model, Detector, "Informed's model")
        budget = self.epsilon, self.norm, self.quantize
        attack = Ensemble(*budget) if self.full_suite else APGD(*budget, steps=self.steps)
        return self.evade_detector(
            model, images, labels, targets, attack(model.classify, images, labels, targets)
        )

    def evade_detector(
        self,
        detector: Detector,
        images: Tensor,
        labels: Tensor,
        targets: Tensor | None,
        oblivious: BudgetResult,
        on_progress: ProgressHook | None = None,
    ) -> BudgetResult:
        """Continue from `oblivious`, the result of an attack on the classifier alone with the same budget."""
        with enable_attack_mode(detector, images):
            images, model = images.detach().float().clone(), _DetectorOutputs(detector)
            objective = EvasionObjective(
                create_objective(images, labels, targets).classes, targets is not None
            )
            points, margins = oblivious.images.clone(), oblivious.margin.clone()
            components = torch.full_like(objective.classes, -1)
            indices = oblivious.success.nonzero()[:, 0]
            margins[indices] = -torch.inf
            stages = list(self._iterate_stages(model))
            for stage_index, (component, run_stage) in enumerate(stages):
                if not len(indices):
                    break
                stage_objective = objective.select_rows(indices)
                candidates = run_stage(images[indices], stage_objective, points[indices])
                with torch.no_grad(), disable_tf32():
                    new_margins = stage_objective.compute_margin(forward_in_chunks(model, candidates))
                is_better = new_margins > margins[indices]
                points[indices[is_better]] = candidates[is_better]
                margins[indices[is_better]] = new_margins[is_better]
                components[indices[new_margins > 0]] = INFORMED_COMPONENT_NAMES.index(component)
                indices = indices[~(new_margins > 0)]
                if on_progress:
                    on_progress(
                        Progress(component, (stage_index + 1) / len(stages), int((components < 0).sum()))
                    )
        components[(components >= 0) & (points == images).all((1, 2, 3))] = 0
        return replace(
            oblivious,
            images=points,
            success=components >= 0,
            distance=compute_l2(points, images),
            margin=margins,
            component=components,
        )

    def _iterate_stages(self, model: _DetectorOutputs) -> Iterator[tuple[str, _Stage]]:
        budget = self.epsilon, self.norm, self.quantize
        apgd = APGD(*budget, steps=self.steps)

        def maximize_confidence(
            attack: APGD | Square, images: Tensor, objective: EvasionObjective, _: Tensor
        ) -> Tensor:
            confident = Objective(objective.classes, objective.targeted, _UNREACHABLE_CONFIDENCE)
            return attack.maximize_margin(model.detector.classify, images, confident).images

        def maximize_joint_margin(
            attack: APGD | Square, images: Tensor, objective: EvasionObjective, _: Tensor
        ) -> Tensor:
            return attack.maximize_margin(model, images, objective).images

        pgd_stages = [("orthogonal_pgd", partial(self._run_pgd, model, _compute_orthogonal_gradient))]
        if isinstance(model.detector, ViewDetector):
            pgd_stages.insert(0, ("eot_pgd", partial(self._run_pgd, model, _compute_view_gradient)))

        yield "transfer", lambda images, objective, points: points
        yield "transfer", partial(maximize_confidence, apgd)
        yield from pgd_stages
        if self.full_suite:  # Square is the most expensive, so it sees only the images that PGD has left.
            square = Square(*budget, steps=_CLASSIFIER_SQUARE_STEP_FACTOR * self.steps)
            yield "transfer", partial(maximize_confidence, square)
            yield from pgd_stages
        yield "eot_apgd", partial(maximize_joint_margin, apgd)
        if self.full_suite:
            targeted_apgd = replace(apgd, steps=(self.steps + 1) // 2, target_class_count=_TARGET_CLASS_COUNT)
            yield "eot_apgd", partial(maximize_joint_margin, targeted_apgd)
            yield (
                "square",
                partial(
                    maximize_joint_margin, Square(*budget, steps=_DETECTOR_SQUARE_STEP_FACTOR * self.steps)
                ),
            )

    def _run_pgd(
        self,
        model: _DetectorOutputs,
        compute_gradient: Callable[[_DetectorOutputs, Objective, Tensor], tuple[Tensor, Tensor]],
        images: Tensor,
        joint_objective: EvasionObjective,
        starts: Tensor,
    ) -> Tensor:
        """PGD with momentum and one sample of the views per step. Returns the last misclassified points."""
        results = starts.clone()
        for chunk in torch.arange(len(images), device=images.device).tensor_split(
            get_chunk_count(images, model.pass_count)
        ):
            ball = create_norm_ball(images[chunk], self.epsilon, self.norm, self.quantize)
            objective = Objective(joint_objective.classes[chunk], joint_objective.targeted)
            point, velocity = starts[chunk], torch.zeros_like(starts[chunk])
            for step_index in range(self.steps):
                rounded = ball.round_points(point)
                margin, gradient = compute_gradient(model, objective, rounded)
                results[chunk] = rounded.where((margin > 0).view(-1, 1, 1, 1), results[chunk])
                velocity = _MOMENTUM * velocity + gradient / compute_l2_norm(gradient)
                step_size = _INITIAL_STEP_SIZE * self.epsilon * (1 - step_index / self.steps)
                point = ball.project(point + step_size * ball.normalize_gradient(velocity))
        return results


class _DetectorOutputs(nn.Module):
    """The logits, then the score minus the threshold. Each call samples views with torch's global RNG."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector, self.pass_count = detector, get_inputs_per_image(detector)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        logits, scores = self.detector(images, _sample_seeds(len(images)))
        return torch.cat([logits, (scores - self.detector.threshold)[:, None]], dim=1)


def _sample_seeds(count: int) -> list[int]:
    return torch.randint(2**62, [count]).tolist()


def _compute_view_gradient(
    model: _DetectorOutputs, objective: Objective, images: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the class margin, and the direction in which all views agree on the leading wrong class.

    The detector's score is left out: its gradient is uninformative while the views still disagree.
    """
    detector = require_type(model.detector, ViewDetector, "The detector")

    def classify_views(images: Tensor) -> Tensor:
        inputs = torch.cat([images[:, None], detector.views(images, _sample_seeds(len(images)))], dim=1)
        return detector.classify(inputs.flatten(0, 1)).view(*inputs.shape[:2], -1)

    def compute_smallest_margin(logits: Tensor) -> Tensor:
        targets = objective.classes
        if not objective.targeted:
            targets = logits[:, 0].scatter(1, targets[:, None], -torch.inf).argmax(1)
        log_odds = Objective(targets.repeat_interleave(logits.shape[1]), True).compute_margin(
            logits.flatten(0, 1), 1
        )
        return -(-log_odds.view(len(logits), -1) / _VIEW_TEMPERATURE).logsumexp(1)

    logits, _, gradient = compute_margin_gradient(classify_views, images, compute_smallest_margin)
    return objective.compute_margin(logits[:, 0]), gradient


def _compute_orthogonal_gradient(
    model: _DetectorOutputs, objective: Objective, images: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the class margin, and the direction that lowers the score if it is positive, or else raises it.

    The component that would worsen the other quantity is projected out.
    """
    _, margin, class_gradient = compute_margin_gradient(
        model.detector.classify, images, objective.compute_margin
    )
    *_, evasion_gradient = compute_margin_gradient(model, images, lambda outputs: -outputs[:, -1])
    is_misclassified = (margin > 0).view(-1, 1, 1, 1)
    ascent = evasion_gradient.where(is_misclassified, class_gradient)
    constraint = class_gradient.where(is_misclassified, evasion_gradient)
    constraint = constraint / compute_l2_norm(constraint)
    return margin, ascent - (ascent * constraint).sum((1, 2, 3), keepdim=True).clamp_max(0) * constraint
