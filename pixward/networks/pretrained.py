"""A published timm classifier with a new head, for fine-tuning."""

import torch
from torch import Tensor

from pixward.classifiers import architectures
from pixward.errors import PixwardError
from pixward.networks.normalized import Normalized


class Pretrained(Normalized):
    """Construction downloads nothing, so a stored network loads offline.

    Args:
        name: "timm:NAME".
        classes: The number of logits.
    """

    is_initialized: Tensor

    def __init__(self, name: str, classes: int) -> None:
        if not name.startswith("timm:"):
            raise PixwardError(f"name must be timm:NAME, got {name}.")
        network = architectures.create_architecture(name, classes)
        config = architectures.get_input_config(name, network)
        super().__init__(network, config.mean, config.std)
        self.name, self.classes = name, classes
        self.register_buffer("is_initialized", torch.tensor(False))

    def load_published_weights(self) -> None:
        """Load the published weights, unless this network's already derive from them."""
        if not self.is_initialized:
            published = architectures.create_architecture(self.name, self.classes, pretrained=True)
            self.network.load_state_dict(published.state_dict())
            self.is_initialized.fill_(True)
