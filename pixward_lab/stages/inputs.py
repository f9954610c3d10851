"""The outputs of earlier stages as inputs. A source is a run id, a path or a config name."""

import re
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser
from torch import nn

from pixward.errors import PixwardError
from pixward.serialization.example_sets import ExampleSet
from pixward.serialization.networks import SPEC_FILE, StoredNetwork
from pixward.serialization.registry import Spec
from pixward_lab.stages.config_files import get_config_name
from pixward_lab.stages.plugins import Allowlist
from pixward_lab.tracking.store import RunStore

NETWORK_FACTORY, EXAMPLES_FACTORY = "pixward_lab.runs.network", "pixward_lab.runs.examples"
PROVIDED_FACTORY = "pixward_lab.runs.provided_network"
PRODUCING_SUBCOMMANDS = {NETWORK_FACTORY: "fit", EXAMPLES_FACTORY: "predict"}


def is_run_id(source: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", source) is not None


def is_config_name(source: str) -> bool:
    return not (is_run_id(source) or Path(source, SPEC_FILE).is_file() or source.endswith(".safetensors"))


def resolve_source(store: RunStore, source: str, subcommand: str, budget: str = "cpu", seed: int = 0) -> str:
    """Replace a config name by the id of its latest finished standalone run. Ids and paths are unchanged."""
    if not is_config_name(source):
        return source
    name = get_config_name(source)
    if run := store.find_latest_run(
        verb=subcommand, config=name, budget=budget, seed=str(seed), standalone="true"
    ):
        return str(run.info.run_id)
    options = (f" --budget {budget}" if budget != "cpu" else "") + (f" --seed {seed}" if seed else "")
    raise PixwardError(
        f"There is no finished {subcommand} of {name} with budget {budget} and seed {seed}.\n"
        f"Create one with: pixward {subcommand} --config {source}{options}"
    )


def create_network_reference(source: str) -> Spec:
    """The config node that stands for the network of a fit."""
    return {"class_path": NETWORK_FACTORY, "init_args": {"run": source}}


def open_network(store: RunStore, source: str) -> StoredNetwork:
    source = resolve_source(store, source, "fit")
    return StoredNetwork.open(
        store.get_artifact_path(source, "network") if is_run_id(source) else Path(source)
    )


def load_network(store: RunStore, source: str, allowlist: Allowlist | None = None) -> nn.Module:
    def build_network(spec: Spec) -> nn.Module:
        (allowlist or Allowlist()).validate_spec(spec)
        parser = ArgumentParser(exit_on_error=False)
        parser.add_argument("network", type=nn.Module)
        network: nn.Module = parser.instantiate(parser.parse_object({"network": spec})).network
        return network

    return open_network(store, source).load(build_network)


def load_examples(store: RunStore, source: str, name: str) -> ExampleSet:
    source = resolve_source(store, source, "predict")
    return ExampleSet.load(
        store.get_artifact_path(source, f"{name}.safetensors") if is_run_id(source) else source
    )


def inline_network_references(store: RunStore, config: Any) -> Any:
    """Return `config` with each reference to a network replaced by that network's own spec."""
    match config:
        case {"class_path": class_path, "init_args": {"run": source}} if class_path == NETWORK_FACTORY:
            return open_network(store, source).spec
        case dict():
            return {key: inline_network_references(store, value) for key, value in config.items()}
        case list():
            return [inline_network_references(store, item) for item in config]
    return config
