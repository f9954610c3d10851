"""A detector: a frozen classifier, and a score that is high for adversarial images."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixward.classifiers.outputs import to_logits, to_module
from pixward.detection.features import RawLogits
from pixward.detection.views import Seeds, Warps
from pixward.errors import PixwardError, validate_range
from pixward.runtime.batching import forward_in_chunks, get_chunk_size
from pixward.runtime.cache import Cache
from pixward.runtime.hashing import compute_image_seeds

_CHUNKS_PER_VIEW_BATCH = 4  # views are cheaper to render in larger batches than the classifier takes


class Detector(nn.Module):
    """Has two stages: `observe` is expensive and has no parameters, and `compute_scores` is trained."""

    threshold: Tensor  # scores above it are flagged
    pass_count = 1  # classifier inputs per image

    def __init__(self, classifier: nn.Module, image_shape: Sequence[int]) -> None:
        super().__init__()
        self.classifier = to_module(classifier).requires_grad_(False).eval()
        self.image_shape = tuple(image_shape)
        self.register_buffer("threshold", torch.zeros(()))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.classifier.eval()
        return self

    def observe(self, images: Tensor, seeds: Seeds = None) -> Tensor:
        self._validate_shape(images)
        return images

    def observe_traceable(self, images: Tensor) -> Tensor:
        """Like `observe` without seeds, in one graph that does not depend on the batch size."""
        return self.observe(images)

    def get_cached_observations(self, images: Tensor, cache: Cache, seed: object) -> Tensor:
        """Repeatable observations. A detector that runs its classifier in `observe` caches them."""
        return self.observe(images, compute_image_seeds(images, seed))

    def classify(self, images: Tensor) -> Tensor:
        """The class logits of the defended system, without the cost of a score."""
        return self._run_classifier(images)

    def compute_scores(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """The class logits, and the log-odds that each image is adversarial."""
        raise NotImplementedError

    def compute_loss(self, observations: Tensor, labels: Tensor, is_adversarial: Tensor) -> Tensor:
        _, scores = self.compute_scores(observations)
        return F.binary_cross_entropy_with_logits(scores, is_adversarial.float())

    def forward(self, images: Tensor, seeds: Seeds = None) -> tuple[Tensor, Tensor]:
        return self.compute_scores(self.observe(images, seeds))

    def _run_classifier(self, images: Tensor) -> Tensor:
        """Run it in its own precision. The logits have at least single precision."""
        dtype = next(self.classifier.parameters(), images).dtype
        logits = to_logits(self.classifier(images.to(dtype) if dtype.is_floating_point else images))
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def _validate_shape(self, images: Tensor) -> None:
        if images.shape[1:] != self.image_shape:
            raise PixwardError(
                f"images must have C × H × W = {self.image_shape}, got {tuple(images.shape[1:])}. "
                "Resize them, or fit a detector with their image_shape."
            )


class ViewDetector(Detector):
    """A small MLP that scores how the classifier's logits change across views of the image.

    Args:
        classifier: The model to guard.
        image_shape: Channels, height and width.
        views: Renders the transformed copies.
        features: Maps their logits to the MLP's input. The default is the paper's: the logits themselves.
        hidden: The widths of the MLP's hidden layers.
        dropout: The dropout rate after each of them.
        image_features: Maps the images themselves to further inputs of the MLP.
    """

    def __init__(
        self,
        classifier: nn.Module,
        image_shape: Sequence[int],
        views: nn.Module,
        features: nn.Module | None = None,
        hidden: Sequence[int] = (128,),
        dropout: float = 0,
        image_features: nn.Module | None = None,
    ) -> None:
        super().__init__(classifier, image_shape)
        validate_range("dropout", dropout, 0, 1)
        self.views, self.features, self.image_features = views, features or RawLogits(), image_features
        device = next(self.classifier.parameters(), self.threshold).device
        blank = torch.zeros(1, *image_shape, device=device)
        self.pass_count = 1 + views.to(device)(blank).shape[1]
        self.class_count = self._run_classifier(blank).shape[1]
        logits = torch.zeros(1, self.pass_count, self.class_count, device=device)
        widths = [self.compute_features(self.pack_observations(blank, logits))[1].shape[1], *hidden]
        self.head = nn.Sequential(nn.BatchNorm1d(widths[0], affine=False))
        for input_width, output_width in pairwise(widths):
            self.head.extend([nn.Linear(input_width, output_width), nn.ReLU(), nn.Dropout(dropout)])
        self.head.append(nn.Linear(widths[-1], 1))
        self.to(device)

    def observe(self, images: Tensor, seeds: Seeds = None) -> Tensor:
        self._validate_shape(images)
        batch_size, observations = _CHUNKS_PER_VIEW_BATCH * get_chunk_size(images, self.pass_count), []
        for start in range(0, len(images), batch_size):
            originals = images[start : start + batch_size]
            views = self.views(originals, seeds and seeds[start : start + batch_size])
            logits = forward_in_chunks(self._run_classifier, _join_views(originals, views))
            observations.append(self.pack_observations(originals, logits.unflatten(0, (-1, self.pass_count))))
        return torch.cat(observations)

    def observe_traceable(self, images: Tensor) -> Tensor:
        views = self.views.forward_traceable(images) if isinstance(self.views, Warps) else self.views(images)
        logits = self._run_classifier(_join_views(images, views))
        return self.pack_observations(images, logits.unflatten(0, (-1, self.pass_count)))

    def pack_observations(self, images: Tensor, logits: Tensor) -> Tensor:
        """The N × (1 + V) × K logits, the original's first. With `image_features`, both as N × D."""
        if self.image_features is None:
            return logits
        return torch.cat([logits.flatten(1), self.image_features(images)], dim=1)

    def get_cached_observations(self, images: Tensor, cache: Cache, seed: object) -> Tensor:
        observe = super().get_cached_observations
        inputs = self.classifier, self.views, self.image_features, images, seed
        entry = cache.get_or_compute(lambda: {"logits": observe(images, cache, seed)}, *inputs)
        return entry["logits"].to(images.device)

    def compute_scores(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = self.compute_features(observations)
        return logits, self.head(features.to(self.threshold.dtype))[:, 0]

    def compute_features(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """The original's logits, and the input of the MLP."""
        if self.image_features is None:
            return observations[:, 0], self.features(observations)
        logit_count = self.pass_count * self.class_count
        logits = observations[:, :logit_count].unflatten(1, (self.pass_count, -1))
        return logits[:, 0], torch.cat([self.features(logits), observations[:, logit_count:]], dim=1)


def _join_views(originals: Tensor, views: Tensor) -> Tensor:
    return torch.cat([originals[:, None], views], dim=1).flatten(0, 1)


def get_min_held_out_count(false_positive_rate: float) -> int:
    return math.ceil(round(1 / false_positive_rate, 9)) - 1


def compute_threshold(benign_scores: Tensor, false_positive_rate: float) -> Tensor:
    """The lowest threshold that a new benign image exceeds with at most this probability."""
    validate_range(
        "false_positive_rate", false_positive_rate, 0, 1, exclusive=True, hint="For 5%, pass 0.05."
    )
    rank = math.floor(round((len(benign_scores) + 1) * false_positive_rate, 9))
    if not rank:
        raise PixwardError(
            f"false_positive_rate={false_positive_rate} needs {get_min_held_out_count(false_positive_rate)} "
            f"held-out benign images, got {len(benign_scores)}. Hold out more, or raise the rate."
        )
    return benign_scores.topk(rank).values[-1]
