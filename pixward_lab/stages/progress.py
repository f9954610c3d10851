"""Training progress: a bar on a terminal, and one line per epoch in a redirected log."""

import sys

from lightning import Callback, LightningModule, Trainer


class EpochPrinter(Callback):
    """Lightning keeps the last validation's metrics, so an epoch without a validation omits them."""

    _validated_epoch: int | None = None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated_epoch = trainer.current_epoch

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = ", ".join(
            f"{name} {value:.4g}"
            for name, value in trainer.callback_metrics.items()
            if self._validated_epoch == trainer.current_epoch or not name.startswith("val/")
        )
        if trainer.is_global_zero:
            print(f"Epoch {trainer.current_epoch}: {metrics}", file=sys.stderr)
