"""The attack's objective: a margin in logits that is positive exactly when the attack has succeeded."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from attacks.tensor_batch import TensorBatch
from pixward.errors import PixwardError

type Model = Callable[[Tensor], Tensor]


class MissingGradientError(PixwardError):
    """The model's output is not differentiable with respect to its input."""


@dataclass(frozen=True)
class Objective(TensorBatch):
    """Subclass it to attack a model whose output has more columns than class logits.

    Args:
        classes: The target classes if `targeted`, otherwise the true labels.
        targeted: Whether to reach `classes` or to leave them.
        confidence: κ, the required margin in logits.
        target_classes: If untargeted, the one class that has to overtake each label. By default any may.
    """

    classes: Tensor
    targeted: bool
    confidence: float = 0
    target_classes: Tensor | None = field(default=None, kw_only=True)

    def get_logits(self, outputs: Tensor) -> Tensor:
        """Return the columns of the model's `outputs` that are class logits."""
        return outputs

    def compute_margin(self, outputs: Tensor, temperature: Tensor | float | None = None) -> Tensor:
        """Return each image's margin, minus `confidence`.

        A `temperature` (a scalar or N × 1) replaces the maximum over the other classes with a log-sum-exp.
        At 1 the gradient has the direction of cross-entropy's, but does not vanish for confident predictions.
        """
        logits = self.get_logits(outputs)
        if self.target_classes is None:
            other = compute_soft_maximum(logits.scatter(1, self.classes[:, None], -math.inf), temperature)
        else:
            other = logits.gather(1, self.target_classes[:, None])
        difference = logits.gather(1, self.classes[:, None]) - other
        return (difference if self.targeted else -difference)[:, 0] - self.confidence


def compute_soft_maximum(values: Tensor, temperature: Tensor | float | None) -> Tensor:
    """Return the N × 1 log-sum-exp of each row, or its maximum if `temperature` is None."""
    if temperature is None:
        return values.amax(1, keepdim=True)
    return (values / temperature).logsumexp(1, keepdim=True) * temperature


def compute_margin_gradient(
    model: Model, images: Tensor, compute_margin: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `model(images)`, `compute_margin` of that, and the margin's gradient at `images`."""
    images = images.detach().requires_grad_()
    try:
        margin = compute_margin(outputs := model(images))
        (gradient,) = torch.autograd.grad(margin.sum(), images)
    except torch.OutOfMemoryError, torch.AcceleratorError:
        raise
    except RuntimeError as error:
        compute_margin(model(images.detach()))  # An error that is unrelated to autograd is raised again here.
        raise MissingGradientError(
            "The model's output has no gradient with respect to its input. Remove torch.no_grad(), detach() "
            "and NumPy conversions from its forward pass, or use attacks.Square or attacks.Ensemble."
        ) from error
    return outputs.detach(), margin.detach(), gradient.nan_to_num(0, 0, 0)
