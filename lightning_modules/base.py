"""The base class of the LightningModules: one plain network, its optimizer and its seeding."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn, optim
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR
from torch.utils.data import RandomSampler
from torchmetrics import MeanMetric

from pixward.errors import PixwardError
from pixward.runtime.seeding import sample_seed, seed_generators
from pixward.serialization.checkpoints import read_checkpoint
from pixward.serialization.registry import build_builtin_network

type Batch = tuple[Tensor, Tensor]  # images and labels

_MIN_ONE_CYCLE_STEPS = 10  # both phases of the schedule need a nonzero length


class NetworkModule(LightningModule):
    """A training objective for `network`, which is all that a run stores for later stages.

    Args:
        network: The plain module to train or evaluate.
        optimizer: Creates the optimizer from the parameters. The default is Adam.
        one_cycle: Warm up to the optimizer's learning rate, then anneal to nearly zero at the last step.
        lr_scheduler: Creates a scheduler that steps once per epoch. It replaces `one_cycle`.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: Callable[[Iterable[Any]], optim.Optimizer] | None = None,
        one_cycle: bool = True,
        lr_scheduler: Callable[[optim.Optimizer], LRScheduler] | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        # Not a default in the signature: jsonargparse would pass Adam's defaults on to any other class.
        self.create_optimizer, self.create_scheduler = optimizer or optim.Adam, lr_scheduler
        self.one_cycle = one_cycle and lr_scheduler is None
        self.seed = torch.initial_seed()
        self.means = nn.ModuleDict()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = None, strict: bool = True, **kwargs: Any
    ) -> Self:
        """Rebuild the module without importing any class that the file names outside pixward.

        `kwargs` override constructor arguments. Pass `network=` for a network from your own code.
        """
        checkpoint = read_checkpoint(Path(checkpoint_path))
        stored = checkpoint["pixward"].get("module_arguments", {})
        if "network" not in stored | kwargs:
            raise PixwardError(f"{checkpoint_path} does not describe its network. Pass network=.")
        arguments = {
            name: build_builtin_network(value) for name, value in stored.items() if name not in kwargs
        }
        module = cls(**arguments, **kwargs)
        module.load_state_dict(checkpoint["state_dict"], strict)
        return module.to(map_location or "cpu")

    def forward(self, images: Tensor) -> Any:
        return self.network(images)

    def predict_step(self, batch: Batch) -> Any:
        return self(batch[0])

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.create_optimizer(
            weight for weight in self.network.parameters() if weight.requires_grad
        )
        self._configured_param_group = optimizer.param_groups[0]  # loading a checkpoint replaces this object
        if self.create_scheduler:
            scheduler = self.create_scheduler(optimizer)
            monitor = getattr(scheduler, "monitor", "val/loss")
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": monitor}}
        if not self.one_cycle:
            return optimizer
        step_count = max(_MIN_ONE_CYCLE_STEPS, int(self.trainer.estimated_stepping_batches))
        scheduler = OneCycleLR(
            optimizer, optimizer.defaults["lr"], step_count, pct_start=0.15, cycle_momentum=False
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_fit_start(self) -> None:
        self.network.train()  # a network from an earlier run is loaded in evaluation mode

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore only the position in the one-cycle schedule. Its length and peak come from the config."""
        if self.one_cycle:
            states = checkpoint.get("lr_schedulers", [])
            checkpoint["lr_schedulers"] = [{"last_epoch": state["last_epoch"]} for state in states]

    def on_train_start(self) -> None:
        """Override the checkpoint's optimizer settings with the config's, except a scheduled lr."""
        group = self.trainer.optimizers[0].param_groups[0]
        group |= self._configured_param_group | (
            {"lr": group["lr"]} if self.trainer.lr_scheduler_configs else {}
        )

    def on_train_epoch_start(self) -> None:
        """Seed by epoch and rank, so that ranks differ and a resumed fit matches an uninterrupted one."""
        seed_generators(self.seed, self.current_epoch, self.global_rank)
        if isinstance(sampler := getattr(self.trainer.train_dataloader, "sampler", None), RandomSampler):
            sampler.generator = torch.Generator().manual_seed(sample_seed())

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0:  # creating a DataLoader iterator advances the generator, earlier in a resumed fit
            seed_generators(self.seed, self.current_epoch, self.global_rank)

    def on_train_epoch_end(self) -> None:
        """Fail before a diverged network is checkpointed."""
        metrics = {name: value for name, value in self.trainer.callback_metrics.items() if name == "val/loss"}
        self.require_finite(**metrics, **dict(self.network.named_parameters()))

    def require_finite(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise PixwardError(
                    f"Training diverged: {name} is not finite in epoch {self.current_epoch}. "
                    "Lower model.optimizer.lr, or set trainer.gradient_clip_val."
                )

    def is_logging_step(self) -> bool:
        """Whether this step's values reach the logger. `log` costs as much as a small network's step."""
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return bool(interval) and (self.global_step + 1) % interval == 0

    def log_training_loss(self, loss: Tensor) -> Tensor:
        if self.is_logging_step():
            self.log("train/loss", loss)
        return loss

    def log_means(self, **values: Tensor) -> None:
        """Log the mean over the epoch's images, given one value for each image of the batch."""
        for key, value in values.items():
            name = f"{'test' if self.trainer.testing else 'val'}/{key}"
            if name not in self.means:
                self.means[name] = MeanMetric(nan_strategy="disable").to(self.device)
            mean = self.means[name]
            assert isinstance(mean, MeanMetric)
            mean.update(value.float())
            self.log(name, mean, prog_bar=True, metric_attribute=f"means.{name}")
