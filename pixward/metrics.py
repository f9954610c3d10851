"""Per-image distances between two batches, and the AUROC of two sets of scores."""

import torch
from torch import Tensor
from torch.nn import functional as F

_MIN_MSE = 1e-10  # caps the PSNR of identical images at 100 dB, so that means stay finite


def compute_l2(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).flatten(1).square().sum(1).sqrt()


def compute_mse(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).flatten(1).square().mean(1)


def compute_psnr(first: Tensor, second: Tensor) -> Tensor:
    return -10 * compute_mse(first, second).clamp_min(_MIN_MSE).log10()


def compute_unit_length_psnr(first: Tensor, second: Tensor) -> Tensor:
    """PSNR after scaling each image to unit L2 norm. Only for comparison with the SUDS paper."""
    return compute_psnr(F.normalize(first.flatten(1)), F.normalize(second.flatten(1)))


def compute_correlation(first: Tensor, second: Tensor) -> Tensor:
    """Pearson's r over all pixels; 0 if either image is constant."""
    first, second = first.flatten(1), second.flatten(1)
    return F.cosine_similarity(first - first.mean(1, keepdim=True), second - second.mean(1, keepdim=True))


def compute_auroc(negatives: Tensor, positives: Tensor) -> Tensor:
    """The probability that a positive scores above a negative, ties counting half. NaN if a score is NaN."""
    # torchmetrics applies a sigmoid first, which saturates and turns all large scores into ties.
    negatives, positives = negatives.cpu().sort().values, positives.cpu().contiguous()
    ranks = torch.stack([torch.searchsorted(negatives, positives, side=side) for side in ("left", "right")])
    has_nan = negatives.isnan().any() | positives.isnan().any()
    return (ranks.double().mean() / len(negatives)).masked_fill(has_nan, torch.nan)
