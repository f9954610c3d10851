"""The set of images that a fixed-budget attack may return."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from attacks.tensor_batch import TensorBatch
from pixward.images.tensors import from_uint8, to_uint8

type Norm = Literal["linf", "l2"]

_LEVEL_TOLERANCE = 1e-3  # In intensity levels. It keeps the last level of a budget such as 8/255.
_L2_TOLERANCE = 1e-6  # Relative. It absorbs the float32 error of a norm.
_ROUNDING_BISECTIONS = 11
_TINY = 1e-20


@dataclass(frozen=True)
class NormBall(TensorBatch):
    """The images in [0, 1] within `epsilon` of each `center`; with `quantize`, only the 8-bit ones."""

    center: Tensor
    epsilon: float
    quantize: bool

    def project(self, points: Tensor) -> Tensor:
        """Return the nearest points of the ball, before rounding."""
        raise NotImplementedError

    def round_points(self, points: Tensor) -> Tensor:
        """Round projected points to 8 bits without leaving the ball, if `quantize` is set."""
        raise NotImplementedError

    def sample_points(self) -> Tensor:
        raise NotImplementedError

    def normalize_gradient(self, gradient: Tensor) -> Tensor:
        """Return the direction of steepest ascent, with unit length in this norm."""
        raise NotImplementedError

    def contains(self, points: Tensor) -> Tensor:
        """Return whether each point is within `epsilon` of its center, up to float32 rounding."""
        raise NotImplementedError


@dataclass(frozen=True)
class LinfBall(NormBall):
    lower: Tensor
    upper: Tensor

    @classmethod
    def from_images(cls, images: Tensor, epsilon: float, quantize: bool) -> Self:
        lower, upper = (images - epsilon).clamp_min(0), (images + epsilon).clamp_max(1)
        if quantize:  # The bounds are 8-bit levels, so rounding cannot cross them.
            nearest = from_uint8(to_uint8(images))
            lower = nearest.minimum((255 * lower - _LEVEL_TOLERANCE).ceil().abs() / 255)
            upper = nearest.maximum((255 * upper + _LEVEL_TOLERANCE).floor() / 255)
        return cls(images, epsilon, quantize, lower, upper)

    def project(self, points: Tensor) -> Tensor:
        return points.clamp(self.lower, self.upper)

    def round_points(self, points: Tensor) -> Tensor:
        return (255 * points).round_().div_(255) if self.quantize else points

    def sample_points(self) -> Tensor:
        return self.lower.lerp(self.upper, sample_uniform(self.center))

    def normalize_gradient(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def contains(self, points: Tensor) -> Tensor:
        return (points - self.center).abs().amax((1, 2, 3)) <= self.epsilon + 2 * _LEVEL_TOLERANCE / 255


@dataclass(frozen=True)
class L2Ball(NormBall):
    def project(self, points: Tensor) -> Tensor:
        perturbation = points - self.center
        scale = ((1 - _L2_TOLERANCE) * self.epsilon / compute_l2_norm(perturbation)).clamp_max(1)
        return self.center.addcmul(perturbation, scale).clamp_(0, 1)

    def round_points(self, points: Tensor) -> Tensor:
        """Bisect for the largest scale at which the rounded perturbation keeps its norm and fits.

        The scale exceeds 1 where most pixels move by less than half a level, which rounding would undo.
        """
        if not self.quantize:
            return points
        center, perturbation = 255 * self.center, 255 * (points - self.center)
        max_norm = (compute_l2_norm(perturbation) + 1).clamp_max(255 * self.epsilon)

        def round_at(position: Tensor) -> Tensor:
            return center.addcmul(perturbation, position / (1 - position)).clamp_(0, 255).round_()

        position = torch.zeros_like(max_norm)  # In [0, 1), which covers every scale.
        for bisection in range(1, 1 + _ROUNDING_BISECTIONS):
            larger = position + 0.5**bisection
            position = larger.where(compute_l2_norm(round_at(larger).sub_(center)) <= max_norm, position)
        return round_at(position).div_(255)

    def sample_points(self) -> Tensor:
        direction = self.normalize_gradient(sample_uniform(self.center) - 0.5)
        return self.project(self.center.add(direction, alpha=self.epsilon))

    def normalize_gradient(self, gradient: Tensor) -> Tensor:
        # Dividing by the largest element first keeps the squares of a tiny gradient from underflowing.
        gradient = gradient / gradient.abs().amax((1, 2, 3), keepdim=True).clamp_min(torch.finfo().tiny)
        return gradient.div_(compute_l2_norm(gradient))

    def contains(self, points: Tensor) -> Tensor:
        return (
            compute_l2_norm(points - self.center).flatten() <= self.epsilon * (1 + 10 * _L2_TOLERANCE) + 1e-6
        )


def create_norm_ball(images: Tensor, epsilon: float, norm: Norm, quantize: bool) -> NormBall:
    if norm == "linf":
        return LinfBall.from_images(images, epsilon, quantize)
    return L2Ball(images, epsilon, quantize)


def compute_l2_norm(images: Tensor) -> Tensor:
    """Return each image's norm as N × 1 × 1 × 1. It is never 0, so it can be a divisor."""
    norm: Tensor = torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)
    return norm.clamp_min(_TINY)


def sample_uniform(images: Tensor) -> Tensor:
    """Return noise in [0, 1) that depends on the seed and on each image, but not on the rest of the batch."""
    multipliers = 1 + to_uint8(images).sum((1, 2, 3), keepdim=True) % 997
    return (torch.rand(images.shape[1:]).to(images) * multipliers).frac_()
