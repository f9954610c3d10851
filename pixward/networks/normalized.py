"""An adapter from other libraries' classifiers to images in [0, 1] and N × K logits."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pixward.classifiers import architectures, huggingface
from pixward.classifiers.outputs import to_logits, to_module


class Normalized(nn.Module):
    """Applies the normalization that a network expects of its caller, and extracts its logits.

    Args:
        network: The network, or "timm:NAME", "torchvision:NAME" or "hf:MODEL_TYPE" for that architecture
            without its weights.
        mean: For each channel.
        std: For each channel.
        classes: For a timm or torchvision name. By default, as many as its published weights have.
        config: For an hf name, the content of its config.json.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module | str,
        mean: Sequence[float],
        std: Sequence[float],
        classes: int | None = None,
        config: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(network, str):
            self.network = to_module(network)
        elif config:
            self.network = huggingface.create_architecture(config)
        else:
            self.network = architectures.create_architecture(network, classes)
        device = next(self.network.parameters(), torch.zeros(())).device
        for name, values in {"mean": mean, "std": std}.items():
            self.register_buffer(name, torch.tensor(values, device=device)[:, None, None], persistent=False)

    def extra_repr(self) -> str:
        return f"mean={self.mean.flatten().tolist()}, std={self.std.flatten().tolist()}"

    def forward(self, images: Tensor) -> Tensor:
        inputs = (images - self.mean) / self.std
        return to_logits(self.network(inputs.to(next(self.network.parameters(), inputs).dtype)))
