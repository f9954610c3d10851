"""Merge config files, overlays and command-line overrides into one config, all by the same rules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from pixward.errors import PixwardError
from pixward.serialization.migrations import migrate_class_path, migrate_specs
from pixward_lab.stages.config_files import Config, read_layers

_SPEC_KEYS = {"class_path", "init_args", "dict_kwargs"}
_MODEL_SHORTCUTS = {"optimizer", "lr_scheduler"}  # LightningCLI accepts these at the top level
_FRACTION = re.compile(r"(\d+\.?\d*) */ *([1-9]\d*)")
_FRACTION_KEYS = re.compile(r"epsilon|step_size|amplitude|sigma")  # elsewhere "2024/12" could be a path


def compose_config(configs: Sequence[str], subcommand: str, budget: str) -> Config:
    composed: Config = {}
    for config in configs:
        for layer in read_layers(config, subcommand, budget):
            composed = apply_layer(composed, layer)
    return composed


def apply_layer(config: Config, layer: Mapping[str, Any]) -> Config:
    """Return `config` overridden by `layer`, with current class paths and setting names."""
    for key, value in layer.items():
        is_shortcut = str(key).partition(".")[0] in _MODEL_SHORTCUTS
        config = migrate_specs(_merge_values(config, {f"model.{key}" if is_shortcut else key: value}))
    return config


def apply_flags(config: Config, flags: Sequence[str]) -> tuple[Config, list[str]]:
    """Apply each `--key value` or `--key=value`. Also returns the flags that only print something."""
    tokens, printing_flags = iter(flags), []
    for token in tokens:
        key, has_value, value = token.removeprefix("--").partition("=")
        if key == "print_config" or key.endswith(".help"):
            printing_flags += [token] if key == "print_config" else [token, *tokens]
            continue
        if not token.startswith("--") or (not has_value and (value := next(tokens, "--")).startswith("--")):
            raise PixwardError(f"An override must be --KEY VALUE or --KEY=VALUE, got {token}.")
        try:
            # Other scalars stay strings, which jsonargparse converts to the type of their setting.
            parsed = yaml.safe_load(value) if value.startswith(("[", "{")) or value == "null" else value
        except yaml.YAMLError as error:
            raise PixwardError(f"The value of --{key} is not valid YAML: {value}") from error
        config = apply_layer(config, {key: parsed})
    return config, printing_flags


def flatten_config(config: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each setting under its command-line name."""
    if isinstance(config, list) and any(isinstance(item, dict) for item in config):
        config = dict(enumerate(config))
    if isinstance(config, dict):
        for key, value in config.items():
            yield from flatten_config(value, prefix if key == "init_args" else f"{prefix}{key}.")
    elif config is not None:
        yield prefix.removesuffix("."), str(config)


def _merge_values(base: Any, overlay: Any) -> Any:
    """Mappings merge recursively and everything else replaces, except as the cases below say."""
    match base, overlay:
        case {"class_path": _}, str() if not overlay.endswith((".yaml", ".yml", ".json")):
            return _merge_values(base, {"class_path": overlay})
        case str(), Mapping() if "class_path" not in overlay:  # a class name, then one of its arguments
            return _merge_values({"class_path": base}, overlay)
        case [*others, last], Mapping() if "class_path" not in overlay:  # an argument of the last item
            return [*others, _merge_values(last, overlay)]
        case _, Mapping():
            return _merge_mapping(base if isinstance(base, Mapping) else {}, overlay)
        case _, list():
            return [_merge_values(None, item) for item in overlay]
    return overlay


def _merge_mapping(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> Config:
    """`a.b` is a nested key, `init_args` may be omitted, `key+` appends, and a new class starts empty."""
    merged = dict(base)
    if "class_path" in overlay and not _is_same_class(
        str(base.get("class_path")), str(overlay["class_path"])
    ):
        merged = {"class_path": overlay["class_path"]}
    for dotted_key, value in overlay.items():
        key, is_nested, subkey = str(dotted_key).partition(".")
        if is_nested:
            value = {subkey: value}
        elif isinstance(value, str) and _FRACTION_KEYS.search(key) and (match := _FRACTION.fullmatch(value)):
            value = float(match[1]) / float(match[2])
        if key not in _SPEC_KEYS and "class_path" in merged:
            key, value = "init_args", {key: value}
        if key.endswith("+"):
            merged[key[:-1]] = [*_to_list(merged.get(key[:-1])), *_merge_values(None, _to_list(value))]
        elif key != "class_path":
            merged[key] = _merge_values(merged.get(key), value)
    return merged


def _is_same_class(current: str, new: str) -> bool:
    """jsonargparse also accepts a class name without its module."""
    return migrate_class_path(new) == current or current.endswith(f".{new}")


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
