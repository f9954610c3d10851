from torch import Tensor
from torch.nn import functional as F

from lightning_modules.base import Batch, NetworkModule


class ClassifierModule(NetworkModule):
    """Trains any network that maps images to logits, with cross-entropy."""

    def training_step(self, batch: Batch) -> Tensor:
        images, labels = batch
        logits = self(images)
        if self.is_logging_step():
            self.log("train/accuracy", (logits.argmax(1) == labels).float().mean())
        return self.log_training_loss(F.cross_entropy(logits, labels))

    def validation_step(self, batch: Batch) -> None:
        images, labels = batch
        logits = self(images)
        self.log_means(
            loss=F.cross_entropy(logits, labels, reduction="none"), accuracy=logits.argmax(1) == labels
        )

    test_step = validation_step
