"""How a stage's Trainer writes and restores checkpoints."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from torch import Size, Tensor

from pixward.errors import PixwardError
from pixward.serialization.checkpoints import read_checkpoint, write_checkpoint
from pixward_lab.tracking.logger import RunLogger

CHECKPOINT_DIRECTORY = "checkpoints"
LAST_CHECKPOINT = f"{CHECKPOINT_DIRECTORY}/last.ckpt"
_MAX_SAVING_TIME_FRACTION = 0.02


class LastCheckpoint(ModelCheckpoint):
    """Saves at epoch ends, where resuming is exact, but skips epochs if saving would take too much time."""

    def __init__(self) -> None:
        super().__init__(filename="last", save_on_train_epoch_end=True, enable_version_counter=False)
        self._next_save_time = 0.0

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.strategy.broadcast((start_time := time.monotonic()) > self._next_save_time):
            super().on_train_epoch_end(trainer, pl_module)
            self._next_save_time = start_time + (time.monotonic() - start_time) / _MAX_SAVING_TIME_FRACTION

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_end(trainer, pl_module)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: Any) -> None:
        if isinstance(trainer.logger, RunLogger):
            trainer.logger.persist_pending_metrics()

    def state_dict(self) -> dict[str, Any]:
        return {}  # the inherited state holds absolute paths, which a moved or new run must not inherit


class VersionedCheckpointIO(TorchCheckpointIO):
    """Adds a header with `metadata`, writes atomically, and verifies checksums on reading."""

    def __init__(self, **metadata: Any) -> None:
        super().__init__()
        self.metadata = metadata

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if not Path(path).match("hpc_ckpt_*"):  # see _ExplicitCheckpointConnector
            write_checkpoint(Path(path), checkpoint, **self.metadata)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class _ExplicitCheckpointConnector(_CheckpointConnector):
    """Under SLURM, Lightning loads any job's `hpc_ckpt_*` from the root directory, which all stages share.

    A requeued stage resumes from its own run's checkpoint instead.
    """

    _hpc_resume_path = None


def configure_checkpoints(trainer: Trainer, run_directory: Path, **metadata: Any) -> None:
    trainer.strategy.checkpoint_io = VersionedCheckpointIO(**metadata)
    trainer._checkpoint_connector = _ExplicitCheckpointConnector(trainer)
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint):
            callback.dirpath = callback.dirpath or str(run_directory / CHECKPOINT_DIRECTORY)


def validate_checkpoint_shapes(path: Path, module: LightningModule) -> None:
    def get_shapes(state_dict: Mapping[str, Tensor]) -> dict[str, Size]:
        return {name: tensor.shape for name, tensor in state_dict.items()}

    if get_shapes(read_checkpoint(path)["state_dict"]) != get_shapes(module.state_dict()):
        raise PixwardError(f"{path} holds another network than this config. Use the config.yaml of its run.")


def restore_best_weights(trainer: Trainer) -> bool:
    """Load the best checkpoint of the first monitoring callback. Returns whether the weights changed."""
    callbacks = [
        callback for callback in trainer.checkpoint_callbacks if isinstance(callback, ModelCheckpoint)
    ]
    paths = [
        callback.best_model_path for callback in callbacks if callback.monitor and callback.best_model_path
    ]
    if not paths:
        return False
    best = trainer.strategy.broadcast(read_checkpoint(Path(paths[0])) if trainer.is_global_zero else {})
    if best["global_step"] == trainer.global_step:
        return False
    trainer.lightning_module.load_state_dict(best["state_dict"])
    return True
