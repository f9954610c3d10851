from lightning_modules.classifier import ClassifierModule
from pixward.errors import require_type
from pixward.networks import Pretrained


class FineTuningModule(ClassifierModule):
    """Trains a `pixward.networks.Pretrained` classifier, starting from its published weights."""

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":  # a checkpoint is restored after this
            require_type(self.network, Pretrained, "network").load_published_weights()
