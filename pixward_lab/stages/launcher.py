"""Stages on several processes. DDP starts each additional rank by running the whole command again."""

import os
import subprocess
import sys

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_only

from pixward.errors import PixwardError
from pixward_lab.process import raise_interrupt_on_sigterm
from pixward_lab.stages.config_files import Config


def is_worker() -> bool:
    """True on every rank but global rank 0, also before the process group exists."""
    return bool(rank_zero_only.rank or int(os.environ.get("NODE_RANK", 0)))  # type: ignore[attr-defined]


def is_distributed(settings: Config) -> bool:
    return (str(settings["trainer"]["devices"]), settings["trainer"]["num_nodes"]) != ("1", 1)


def require_single_process(subcommand: str) -> None:
    if int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or 1) > 1:
        raise PixwardError(f"`{subcommand}` starts its own processes. Run it once, with --trainer.devices N.")


def launch_ranks(trainer: Trainer) -> None:
    """Start all ranks and join the process group, ahead of the Trainer's own launch."""
    if launcher := trainer.strategy.launcher:
        if launcher.is_interactive_compatible or "spawn" in getattr(launcher, "_start_method", ""):
            raise PixwardError("Results would be lost in spawned processes. Use --trainer.strategy ddp.")
        launcher.launch(trainer.strategy.setup_environment)


def run_module(module: str, *arguments: str) -> int:
    """Run `module` in a subprocess that has this process's import path, and is terminated with it."""
    # PYTHONSAFEPATH stops files in the working directory from shadowing modules.
    environment = os.environ | {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-m", module, *arguments], env=environment) as process:
        try:
            return process.wait()
        finally:
            process.terminate()
            process.wait()


class InterruptOnSigterm(Callback):
    """Lightning's own handler waits for the batch, which can take hours, and for ranks that may be dead."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        raise_interrupt_on_sigterm()

    on_validation_start = on_test_start = on_predict_start = on_train_start
