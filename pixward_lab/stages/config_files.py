"""Find and read YAML configs.

A file is a LightningCLI config with additional keys: `description`; `extends`, a config to start from;
`fit`, `validate`, `test` and `predict`, overlays for one subcommand; and `budgets`, overlays by budget.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from pixward.errors import PixwardError, format_suggestion

type Config = dict[str, Any]

_SHIPPED_DIRECTORY = Path(__file__).parents[1] / "configs"
_STRUCTURAL_KEYS = {"description", "extends", "budgets", "fit", "validate", "test", "predict"}


def list_shipped_configs() -> dict[str, str]:
    """The description of each shipped config, by name."""
    return {name: _read_yaml(path)["description"] for name, path in _find_shipped_paths().items()}


def get_config_name(config: str) -> str:
    """The name that a config's runs are tagged with: the shipped name, or the file's stem."""
    return config if config in _find_shipped_paths() else Path(config).stem


def read_layers(config: str, subcommand: str, budget: str) -> Iterator[Config]:
    """Yield the layers of a config and of those that it extends, lowest priority first.

    The order is: their top levels, their subcommand sections, their budgets, and their budgets' subcommand
    sections.
    """
    files = _read_with_ancestors(config, Path())
    for sections in (files, [_get_section(_get_section(file, "budgets"), budget) for file in files]):
        for layer in [*sections, *(_get_section(section, subcommand) for section in sections)]:
            yield {key: value for key, value in layer.items() if key not in _STRUCTURAL_KEYS}


def _find_shipped_paths() -> dict[str, Path]:
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(_SHIPPED_DIRECTORY.glob("*/*.yaml"))}


def _read_with_ancestors(config: str, directory: Path, descendants: Sequence[Path] = ()) -> list[Config]:
    path = _find_shipped_paths().get(config, directory / config).resolve()
    if not path.is_file():
        suggestion = format_suggestion(config, _find_shipped_paths())
        raise PixwardError(
            f"{config} is neither a config name nor a file.{suggestion} `pixward configs` lists the names."
        )
    if path in descendants:
        raise PixwardError(f"{path} extends itself. Remove one `extends` from the cycle.")
    file = _read_yaml(path)
    if "extends" not in file:
        return [file]
    return [*_read_with_ancestors(str(file["extends"]), path.parent, [*descendants, path]), file]


def _read_yaml(path: Path) -> Config:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise PixwardError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise PixwardError(f"{path} must be a mapping with keys such as model, data and trainer.")
    return content


def _get_section(config: Config, key: str) -> Config:
    section = config.get(key) or {}
    if not isinstance(section, dict):
        raise PixwardError(f"The config section `{key}` must be a mapping, got {section!r}.")
    return section
