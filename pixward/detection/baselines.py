"""The paper's two baseline detectors. Both use only the pixels."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixward.detection.detector import Detector


class PixelDetector(Detector):
    """Gong, Wang and Ku: a separate network with one output separates adversarial from benign images."""

    def __init__(self, classifier: nn.Module, image_shape: Sequence[int], network: nn.Module) -> None:
        super().__init__(classifier, image_shape)
        self.network = network

    def compute_scores(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self.classify(observations), self.network(observations.to(self.threshold.dtype))[:, 0]


class ExtraClassDetector(Detector):
    """Grosse et al.: a copy of the classifier is retrained with one more class, for adversarial images."""

    def __init__(self, classifier: nn.Module, image_shape: Sequence[int]) -> None:
        super().__init__(classifier, image_shape)
        self.network = copy.deepcopy(classifier)
        *_, head = (layer for layer in self.network.modules() if isinstance(layer, nn.Linear))
        head.weight = nn.Parameter(F.pad(head.weight, (0, 0, 0, 1)))
        head.bias = nn.Parameter(F.pad(head.bias, (0, 1)))
        head.out_features += 1
        self.network.requires_grad_(True).train()

    def classify(self, images: Tensor) -> Tensor:
        return self.compute_scores(images)[0]

    def compute_scores(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(observations.to(self.threshold.dtype))
        return outputs[:, :-1], outputs[:, -1] - outputs[:, :-1].amax(1)

    def compute_loss(self, observations: Tensor, labels: Tensor, is_adversarial: Tensor) -> Tensor:
        outputs = self.network(observations)
        return F.cross_entropy(outputs, torch.where(is_adversarial, outputs.shape[1] - 1, labels))
