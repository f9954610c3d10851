"""Resolve a request to final settings, and run it unless an identical stage has finished."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from torch import nn

from pixward.runtime.hashing import compute_code_digest, compute_digest
from pixward.serialization.checkpoints import read_checkpoint
from pixward.serialization.networks import StoredNetwork
from pixward.serialization.registry import iterate_specs
from pixward.serialization.tensors import Tensors, read_tensors
from pixward_lab.stages import inputs, launcher
from pixward_lab.stages.config_files import Config, get_config_name
from pixward_lab.stages.data import DataDescription, get_innermost_data_spec
from pixward_lab.stages.execute import Plan, run_in_process, run_in_subprocess
from pixward_lab.stages.layering import apply_flags, apply_layer, compose_config, flatten_config
from pixward_lab.stages.lightning_cli import StageCLI
from pixward_lab.stages.plugins import Allowlist, compute_plugin_digest
from pixward_lab.stages.request import Request
from pixward_lab.tracking.logger import get_result_metrics
from pixward_lab.tracking.store import RunStore


@dataclass(frozen=True)
class Stage:
    """A finished stage."""

    store: RunStore
    run_id: str
    metrics: dict[str, float]

    def get_artifact_path(self, name: str) -> Path:
        return self.store.get_artifact_path(self.run_id, name)

    def read_results(self, name: str) -> Tensors:
        """The per-image results that the module or a callback wrote under this name."""
        return read_tensors(self.get_artifact_path(f"{name}.safetensors"), "results")

    def open_network(self) -> StoredNetwork:
        return inputs.open_network(self.store, self.run_id)

    def load_network(self) -> nn.Module:
        return inputs.load_network(self.store, self.run_id)


@dataclass(frozen=True)
class StageRunner:
    """Runs the stages of one command.

    Args:
        store: Receives the runs.
        parent_run_id: Makes each stage a child of this run. A child is skipped if a finished run has the same
            key, and an input that it names by config is run as another child.
        provided_networks: In-memory networks, by the key that configs give to `runs.provided_network`.
    """

    store: RunStore
    parent_run_id: str | None = None
    provided_networks: Mapping[str, nn.Module] = field(default_factory=dict)
    _data_descriptions: dict[str, DataDescription] = field(default_factory=dict, init=False)

    def run(self, request: Request) -> Stage:
        """On ranks other than 0 the result has no run id and no metrics."""
        plan, cli = self._resolve_request(request)
        if self.parent_run_id:
            if launcher.is_distributed(plan.settings) and not self.store.find_latest_run(
                key=plan.tags["key"]
            ):
                run_in_subprocess(plan)
            if finished := self.store.find_latest_run(key=plan.tags["key"]):
                return Stage(self.store, finished.info.run_id, get_result_metrics(finished))
        logger = run_in_process(plan, cli)
        return (
            Stage(self.store, logger.run_id, logger.latest_metrics) if logger else Stage(self.store, "", {})
        )

    def _resolve_request(self, request: Request) -> tuple[Plan, StageCLI]:
        allowlist = Allowlist.from_plugins(request.plugins)
        config, printing_flags = _compose_request(request)
        if has_placeholders := "${data." in repr(config):
            config = self._describe_data(config, request.subcommand).fill_placeholders(config)
        cli = StageCLI(config, printing_flags)
        settings = cli.get_settings()
        self._pin_inputs(settings, request)
        needs_data = has_placeholders or not launcher.is_worker()  # only rank 0 may download
        data = self._describe_data(config, request.subcommand) if needs_data else DataDescription()

        checkpoint, settings_without_checkpoint = settings["ckpt_path"], settings | {"ckpt_path": None}
        key = _compute_key(request.subcommand, settings_without_checkpoint, data)
        if checkpoint and read_checkpoint(Path(checkpoint))["pixward"].get("key") == key:
            settings = settings_without_checkpoint  # the stage's own checkpoint, so it resumes the same run
        elif checkpoint:
            key = compute_digest(key, Path(checkpoint).read_bytes())

        tags = _create_tags(request, settings) | {"key": key}
        tags |= {"mlflow.parentRunId": self.parent_run_id} if self.parent_run_id else {"standalone": "true"}
        plan = Plan(
            request.subcommand,
            settings,
            request.run_name or f"{request.subcommand} {tags['config']}",
            tags,
            self.store,
            allowlist.add_config(settings),
            data,
            self.provided_networks,
            checkpoint,
            request.fresh,
        )
        return plan, cli

    def _describe_data(self, config: Config, subcommand: str) -> DataDescription:
        if not (spec := get_innermost_data_spec(config.get("data"))):
            return DataDescription()
        if (key := repr((spec, subcommand))) not in self._data_descriptions:
            self._data_descriptions[key] = DataDescription.from_spec(spec, subcommand)
        return self._data_descriptions[key]

    def _pin_inputs(self, settings: Config, request: Request) -> None:
        """Replace config names by run ids, in place, so that the stored config identifies its inputs."""
        budget, seed = request.budget, settings["seed_everything"]

        @cache
        def find_run_id(name: str, subcommand: str) -> str:
            if self.parent_run_id:
                return self.run(Request(subcommand, [name], budget, seed, flags=request.flags)).run_id
            run_id = inputs.resolve_source(self.store, name, subcommand, budget, seed)
            print(f"Using {subcommand} {name}: run {run_id}", file=sys.stderr)
            return run_id

        for spec in iterate_specs(settings):
            subcommand = inputs.PRODUCING_SUBCOMMANDS.get(spec["class_path"])
            if subcommand and inputs.is_config_name(source := spec["init_args"]["run"]):
                spec["init_args"]["run"] = find_run_id(source, subcommand)


def _compose_request(request: Request) -> tuple[Config, list[str]]:
    config = compose_config(request.configs, request.subcommand, request.budget)
    names_network = ("model.network.class_path", inputs.NETWORK_FACTORY) in flatten_config(config)
    has_checkpoint = config.get("ckpt_path") or any(flag.startswith("--ckpt_path") for flag in request.flags)
    if request.subcommand != "fit" and (request.run or not (names_network or has_checkpoint)):
        reference = inputs.create_network_reference(request.run or request.configs[0])
        config = apply_layer(config, {"model.network": reference})
    seed = {} if request.seed is None else {"seed_everything": request.seed}
    return apply_flags(apply_layer(config, {**request.overlay, **seed}), request.flags)


def _compute_key(subcommand: str, settings: Config, data: DataDescription) -> str:
    """Equal for two stages only if their settings, data, input files and code are equal."""
    specs = [spec for spec in iterate_specs(settings) if spec["class_path"] in inputs.PRODUCING_SUBCOMMANDS]
    paths = [Path(spec["init_args"]["run"]) for spec in specs]
    files = [
        file.read_bytes()
        for path in paths
        for file in [path, *sorted(path.glob("network.*"))]
        if file.is_file()
    ]
    code = compute_code_digest(), compute_plugin_digest(settings)
    return compute_digest(subcommand, sorted(flatten_config(settings)), data.fingerprint, files, code)


def _create_tags(request: Request, settings: Config) -> dict[str, str]:
    def join_class_names(config: Any, argument: str) -> str:
        values = (spec.get("init_args", {}).get(argument) for spec in iterate_specs(config))
        paths = (value["class_path"] if isinstance(value, dict) else value for value in values if value)
        return ",".join(dict.fromkeys(path.rpartition(".")[2] for path in paths))

    data = settings.get("data") or {"class_path": ""}
    return {
        "verb": request.subcommand,
        "config": get_config_name(request.configs[0]),
        "budget": request.budget,
        "seed": str(settings["seed_everything"]),
        "data": join_class_names(data, "base") or data["class_path"].rpartition(".")[2],
        "attack": join_class_names(settings["trainer"], "attack") or "none",
    }
