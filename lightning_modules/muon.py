"""An optimizer for convolutional networks with batch norm, which converges in few epochs."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, optim

_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_STEPS = 4
_EPSILON = 1e-7


class Muon(optim.SGD):
    """SGD with Nesterov momentum that orthogonalizes each convolution's update (Jordan et al., 2024).

    A convolution's filters are kept at an average norm of 1, which replaces their weight decay.
    `torch.optim.Muon` accepts only matrices, and computes in bfloat16, which most CPUs emulate.

    Args:
        params: The parameters. Those with four dimensions are convolutions.
        lr: The learning rate of all other parameters.
        momentum: The weight of the previous update.
        weight_decay: For all other parameters.
        filter_lr_factor: A step moves each filter by about `lr` times this.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.2,
        momentum: float = 0.85,
        weight_decay: float = 1e-4,
        filter_lr_factor: float = 0.15,
    ) -> None:
        super().__init__(params, lr, momentum, weight_decay=weight_decay, nesterov=True)
        self.filter_lr_factor = filter_lr_factor

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.ndim == 4 and weight.grad is not None:
                    self._update_filters(weight, weight.grad, group["lr"], group["momentum"])
                    weight.grad = None  # SGD skips a parameter without a gradient
        super().step()
        return loss

    def _update_filters(self, weight: Tensor, gradient: Tensor, lr: float, momentum: float) -> None:
        velocity = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
        velocity.mul_(momentum).add_(gradient)
        update = _orthogonalize(gradient.add(velocity, alpha=momentum).flatten(1))
        weight.mul_(math.sqrt(len(weight)) / (weight.norm() + _EPSILON))
        weight.sub_(update.reshape_as(weight), alpha=lr * self.filter_lr_factor)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Move the singular values of `matrix` close to 1, with Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + _EPSILON)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
