"""Execute a stage whose settings are final. As a program, it executes the pickled plan that it is given."""

import json
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
import torch
import yaml
from lightning.pytorch.loggers.logger import DummyLogger
from mlflow.entities import Dataset, DatasetInput
from torch import nn

from lightning_modules import ClassifierModule, DetectorModule, HiderModule, NetworkModule, SanitizerModule
from pixward.errors import PixwardError
from pixward.serialization.networks import StoredNetwork
from pixward_lab import runs
from pixward_lab.process import configure_process, run_with_exit_status
from pixward_lab.stages import checkpoints, inputs, launcher
from pixward_lab.stages.config_files import Config
from pixward_lab.stages.data import DataDescription
from pixward_lab.stages.layering import flatten_config
from pixward_lab.stages.lightning_cli import StageCLI
from pixward_lab.stages.plugins import Allowlist
from pixward_lab.tracking.lifecycle import start_run
from pixward_lab.tracking.logger import RunLogger
from pixward_lab.tracking.models import ModelKind, log_model
from pixward_lab.tracking.store import RunStore

_MODEL_KINDS: dict[type[NetworkModule], ModelKind] = {
    ClassifierModule: "classifier",
    DetectorModule: "guard",
    HiderModule: "hider",
    SanitizerModule: "sanitizer",
}
_TRAINER_METHOD_ARGUMENTS = {
    "fit": {},
    "validate": {"verbose": False},
    "test": {"verbose": False},
    "predict": {"return_predictions": False},
}


@dataclass(frozen=True)
class Plan:
    subcommand: str
    settings: Config
    run_name: str
    tags: dict[str, str]
    store: RunStore
    allowlist: Allowlist
    data: DataDescription
    provided_networks: Mapping[str, nn.Module] = field(default_factory=dict)
    initial_checkpoint: str | None = None  # used unless the run has a checkpoint of its own
    fresh: bool = False


def run_in_process(plan: Plan, cli: StageCLI) -> RunLogger | None:
    """Returns the finished run's logger, or None on ranks other than 0."""
    with redirect_stdout(sys.stderr):
        if launcher.is_worker():
            _run_trainer(plan, cli, None)
            return None
        with start_run(plan.store, plan.run_name, plan.tags, plan.fresh) as logger:
            _log_inputs(plan, logger)
            _run_trainer(plan, cli, logger)
            if plan.subcommand == "fit":
                _store_network(plan, cli, logger)
        return logger


def run_in_subprocess(plan: Plan) -> None:
    """For DDP inside a longer command: the additional ranks then run only this stage, not the command."""
    with tempfile.TemporaryDirectory() as directory:
        (plan_file := Path(directory, "plan.pickle")).write_bytes(cloudpickle.dumps(plan))
        if launcher.run_module(__name__, str(plan_file)):
            raise PixwardError(f"The stage `{plan.run_name}` did not finish. Its error is above.")


def _run_trainer(plan: Plan, cli: StageCLI, logger: RunLogger | None) -> None:
    factories: dict[str, Callable[..., Any]] = {
        inputs.NETWORK_FACTORY: lambda run: inputs.load_network(plan.store, run, plan.allowlist),
        inputs.EXAMPLES_FACTORY: lambda run, name: inputs.load_examples(plan.store, run, name),
        inputs.PROVIDED_FACTORY: lambda key: (
            plan.provided_networks[key] if key in plan.provided_networks else runs.provided_network(key)
        ),
    }
    cli.instantiate_stage(
        plan.settings, factories, logger or DummyLogger(), plan.store.directory, plan.subcommand == "fit"
    )
    trainer, checkpoint = cli.trainer, plan.initial_checkpoint
    if logger and (logger.directory / checkpoints.LAST_CHECKPOINT).exists():
        checkpoint = str(logger.directory / checkpoints.LAST_CHECKPOINT)
    if checkpoint:
        checkpoints.validate_checkpoint_shapes(Path(checkpoint), cli.model)

    launcher.launch_ranks(trainer)
    checkpoint, settings, directory = trainer.strategy.broadcast(
        (checkpoint, plan.settings, logger.directory if logger else None)
    )
    if settings | {"ckpt_path": None} != plan.settings | {"ckpt_path": None}:
        raise PixwardError("The ranks resolved different inputs. Give them one store, or name run ids.")
    assert directory is not None
    checkpoints.configure_checkpoints(
        trainer, directory, key=plan.tags["key"], module_arguments=_get_module_arguments(plan)
    )

    arguments = _TRAINER_METHOD_ARGUMENTS[plan.subcommand]
    method = getattr(trainer, plan.subcommand)
    method(cli.model, datamodule=cli.datamodule, ckpt_path=checkpoint, weights_only=True, **arguments)
    if plan.subcommand == "fit" and checkpoints.restore_best_weights(trainer):
        trainer.validate(cli.model, datamodule=cli.datamodule, verbose=False)  # so the metrics describe them


def _get_module_arguments(plan: Plan) -> dict[str, Any]:
    """The LightningModule's arguments that `load_from_checkpoint` can rebuild without importing code."""
    arguments = inputs.inline_network_references(plan.store, plan.settings["model"]["init_args"])
    return {name: value for name, value in arguments.items() if name not in {"optimizer", "lr_scheduler"}}


def _log_inputs(plan: Plan, logger: RunLogger) -> None:
    logger.log_hyperparams(dict(flatten_config(plan.settings)))
    (logger.directory / "config.yaml").write_text(yaml.safe_dump(plan.settings, sort_keys=False))
    if plan.data.fingerprint:
        source = json.dumps({"tags": dict(flatten_config(plan.settings["data"]))})
        dataset = Dataset(plan.tags["data"], plan.data.fingerprint[:32], "code", source)
        plan.store.client.log_inputs(logger.run_id, [DatasetInput(dataset)])


def _store_network(plan: Plan, cli: StageCLI, logger: RunLogger) -> None:
    training: dict[str, Any] = {key: plan.tags[key] for key in ("config", "budget", "seed", "data")}
    training |= {
        "steps": cli.trainer.global_step,
        "metrics": logger.latest_metrics,
        "torch": torch.__version__,
        **{key: value for key, value in plan.data.metadata.items() if key == "split"},
    }
    stored = StoredNetwork(
        logger.directory / "network",
        _get_module_arguments(plan)["network"],
        training,
        plan.data.metadata.get("preprocessing"),
        plan.data.metadata.get("class_names"),
    )
    stored.write(cli.model.network.state_dict())
    for module_type, kind in _MODEL_KINDS.items():
        if isinstance(cli.model, module_type):
            log_model(
                plan.store, logger.run_id, stored, kind, getattr(cli.model.network, "image_shape", None)
            )


def _run_pickled_plan() -> None:
    plan = cloudpickle.loads(Path(sys.argv[1]).read_bytes())  # written by the parent, in a private directory
    run_in_process(plan, StageCLI(plan.settings))


if __name__ == "__main__":
    configure_process()
    sys.exit(run_with_exit_status(_run_pickled_plan))
