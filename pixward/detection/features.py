"""Features: from N × (1 + V) × K logits, the original image's first, to one vector for each image."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixward.errors import validate_range

_NOISE_LAGS = (1, 2, 4)  # in pixels
_NOISE_BLOCK_SIZE = 8
_SOFT_MINIMUM_POWER = 4


class RawLogits(nn.Module):
    """The paper's features: the concatenated logits of all views."""

    def forward(self, logits: Tensor) -> Tensor:
        return logits[:, 1:].flatten(1)


class RankedLogProbabilities(nn.Module):
    """Log-probabilities, with every view's classes sorted by their rank for the original image.

    A shift from the top class to the second then has the same features whichever classes those are.

    Args:
        ranks: The number of top classes to keep.
    """

    def __init__(self, ranks: int = 10) -> None:
        super().__init__()
        validate_range("ranks", ranks, 1)
        self.ranks = ranks

    def forward(self, logits: Tensor) -> Tensor:
        top_classes = logits[:, :1].topk(min(self.ranks, logits.shape[2])).indices
        return logits.log_softmax(2).gather(2, top_classes.expand(-1, logits.shape[1], -1)).flatten(1)


class Agreement(nn.Module):
    """Ten statistics of how far the views agree with the original: few enough to learn from 100 images."""

    def forward(self, logits: Tensor) -> Tensor:
        top_class = logits[:, :1].argmax(2, keepdim=True).expand(-1, logits.shape[1], 1)
        top_logits = logits.gather(2, top_class)[..., 0]
        other_logits = logits.scatter(2, top_class, -torch.inf)
        centered = logits - logits.mean(2, keepdim=True)
        margins = _average_views(top_logits - other_logits.amax(2))
        # Minimal examples have margins much closer to zero than benign images, which the logarithm resolves.
        log_margins = (margins.abs() + 0.02).log()
        log_odds = _average_views(top_logits - other_logits.logsumexp(2))
        similarities = [
            torch.cosine_similarity(reference, centered[:, 1:], dim=2).mean(1, keepdim=True)
            for reference in (centered[:, :1], centered[:, 1:].mean(1, keepdim=True))
        ]
        return torch.cat(
            [margins, log_margins, log_odds, _average_views(centered.std(2)), *similarities], dim=1
        )


class SoftmaxShift(nn.Module):
    """Feature squeezing's score: the logarithm of the largest L1 change of the softmax."""

    def forward(self, logits: Tensor) -> Tensor:
        probabilities = logits.softmax(2)
        # Near 1 the top probability is too coarse in float32. Its change is minus that of all the others.
        top_class = logits[:, :1].argmax(2, keepdim=True).expand(-1, logits.shape[1] - 1, 1)
        changes = (probabilities[:, 1:] - probabilities[:, :1]).scatter(2, top_class, 0)
        shifts = changes.abs().sum(2) + changes.sum(2).abs()
        return (shifts.amax(1, keepdim=True) + 1e-30).log()


class NoiseLevels(nn.Module):
    """Features of the N × C × H × W pixels: the noise floor of luma and of chroma, at three spatial scales.

    They reveal one-step attacks, whose large perturbations survive most views. Each is the logarithm of
    a soft minimum of the pixel differences over 8 × 8 blocks: in the smoothest, no detail masks the noise.
    """

    def forward(self, images: Tensor) -> Tensor:
        luma = images.mean(1, keepdim=True)
        planes = torch.cat([luma, images - luma], dim=1) if images.shape[1] > 1 else luma
        levels = []
        for lag in (lag for lag in _NOISE_LAGS if lag < min(images.shape[2:])):
            pixels = planes[..., lag:, lag:]
            differences = (pixels - planes[..., :-lag, lag:]).abs() + (
                pixels - planes[..., lag:, :-lag]
            ).abs()
            blocks = F.avg_pool2d(differences, _NOISE_BLOCK_SIZE, ceil_mode=True) + 1 / 255
            if images.shape[1] > 1:
                blocks = torch.stack([blocks[:, 0], blocks[:, 1:].mean(1)], dim=1)
            levels.append(-blocks.pow(-_SOFT_MINIMUM_POWER).mean((2, 3)).log() / _SOFT_MINIMUM_POWER)
        return torch.cat(levels, dim=1)


def _average_views(values: Tensor) -> Tensor:
    """From N × (1 + V) to N × 2: the original's value, and the mean over the views."""
    return torch.stack([values[:, 0], values[:, 1:].mean(1)], dim=1)
