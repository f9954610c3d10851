"""Adversarial training (Madry et al.) as a callback on `fit`."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, distributed, nn

from attacks.apgd import APGD
from attacks.base import (
    Attack,
    GradientAttack,
    create_objective,
    enable_attack_mode,
    validate_attack,
    wrap_with_logit_validation,
)
from pixward.errors import validate_range
from pixward.runtime.distributed import ResultAccumulator
from pixward.runtime.seeding import fork_rng

_METRIC_NAME = "val/robust_accuracy"
_VALIDATION_STEPS = 20


class AdversarialTraining(Callback):
    """Replaces each training batch with untargeted adversarial examples against the module's `network`.

    Every validation logs `val/robust_accuracy`, and the fit ends with the weights that maximized it.

    Args:
        attack: Creates the training examples.
        validation_attack: Measures robust accuracy. By default 20-step APGD if `attack` has an `epsilon`,
            because a short attack cannot detect overfitting to itself; otherwise `attack`.
        warmup_fraction: The perturbation grows linearly from zero during this fraction of the steps.
        max_accuracy_drop: Stop when robust accuracy is this far below its maximum, which is the sign of
            catastrophic overfitting. None never stops.
    """

    def __init__(
        self,
        attack: Attack,
        validation_attack: Attack | None = None,
        warmup_fraction: float = 0.2,
        max_accuracy_drop: float | None = 0.2,
    ) -> None:
        validate_attack("attack", attack)
        if validation_attack is not None:
            validate_attack("validation_attack", validation_attack)
        validate_range("warmup_fraction", warmup_fraction, 0, 1)
        validate_range("max_accuracy_drop", max_accuracy_drop, 0, 1)
        self.attack, self.validation_attack = attack, validation_attack or _create_validation_attack(attack)
        self.warmup_fraction, self.max_accuracy_drop = warmup_fraction, max_accuracy_drop
        self.seed = torch.initial_seed()
        self._results = ResultAccumulator()
        self._best_weights: dict[str, Tensor] = {}
        self._best_metrics: dict[str, float] = {}
        self._has_collapsed = False

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self._best_weights,
            "metrics": self._best_metrics,
            "collapsed": self._has_collapsed,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best_weights, self._best_metrics = state_dict["weights"], state_dict["metrics"]
        self._has_collapsed = state_dict["collapsed"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step_count = trainer.estimated_stepping_batches
        self._warmup_steps = self.warmup_fraction * step_count if 0 < step_count < math.inf else 0
        trainer.should_stop |= self._has_collapsed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The attack reads batch norm statistics, and a resumed fit has only those of rank 0."""
        if distributed.is_initialized():
            for buffer in _get_network(pl_module).buffers():
                distributed.broadcast(buffer, 0)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Sequence[Tensor], batch_idx: int
    ) -> None:
        images, labels = batch[:2]
        self._originals = images.clone()
        with fork_rng(hash((self.seed, trainer.current_epoch, batch_idx, trainer.global_rank))):
            examples = _create_examples(self.attack, _get_network(pl_module), self._originals, labels)
        images.lerp_(
            examples.to(images), (trainer.global_step + 1) / max(self._warmup_steps, trainer.global_step + 1)
        )

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Sequence[Tensor],
        batch_idx: int,
    ) -> None:
        batch[0].copy_(self._originals)  # the batch may be a view of the data set

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Sequence[Tensor],
        *_: Any,
        **__: Any,
    ) -> None:
        if trainer.sanity_checking:
            return
        network = _get_network(pl_module)
        with torch.inference_mode(False), torch.enable_grad(), fork_rng(self.seed):
            images, labels = (column.clone() for column in batch[:2])
            result = self.validation_attack(network, images, labels)
        self._results.add(is_robust=(network(images).argmax(1) == labels) & ~result.success)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            accuracy = self._results.gather_and_reset()["is_robust"].float().mean()
            pl_module.log(_METRIC_NAME, accuracy.to(pl_module.device), prog_bar=True, sync_dist=True)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Select weights after the warm-up. Before it, a constant classifier could be the most robust."""
        if trainer.state.fn != "fit" or trainer.sanity_checking or trainer.global_step < self._warmup_steps:
            return
        metrics = {
            name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("val/")
        }
        accuracy, best_accuracy = metrics[_METRIC_NAME], self._best_metrics.get(_METRIC_NAME, 0)
        if accuracy >= best_accuracy:
            weights = _get_network(pl_module).state_dict()
            self._best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
            self._best_metrics = metrics | {"val/selected_epoch": trainer.current_epoch}
        elif self.max_accuracy_drop is not None and best_accuracy - accuracy > self.max_accuracy_drop:
            self._has_collapsed = trainer.should_stop = True
            warnings.warn(
                f"Catastrophic overfitting: {_METRIC_NAME} fell from {best_accuracy:.3f} to {accuracy:.3f}, "
                "so the fit stops with its best weights. Give the training attack more steps.",
                stacklevel=1,
            )

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Restore the best weights after the last checkpoint, which must match its optimizer state."""
        if self._best_weights:
            _get_network(pl_module).load_state_dict(self._best_weights)
            for logger in trainer.loggers:
                logger.log_metrics(self._best_metrics, trainer.global_step)


def _get_network(pl_module: LightningModule) -> nn.Module:
    """The module's `network`. Any other LightningModule must itself map images to logits."""
    return getattr(pl_module, "network", pl_module)


def _create_validation_attack(attack: Attack) -> Attack:
    if (epsilon := getattr(attack, "epsilon", None)) is None:
        return attack
    return APGD(epsilon, getattr(attack, "norm", "linf"), steps=_VALIDATION_STEPS)


def _create_examples(attack: Attack, network: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Training ignores `success`, so a `GradientAttack` skips the forward pass that verifies it."""
    with enable_attack_mode(network, images):
        if not isinstance(attack, GradientAttack):
            return attack(network, images, labels).images.detach()
        objective = create_objective(images, labels, None, attack.confidence)
        return attack.perturb(
            wrap_with_logit_validation(network, objective), images.float(), objective
        ).detach()
