"""The class registry: the class paths that stored files use, and the classes that they may instantiate.

A class is registered by exporting it from one of the packages below. Its canonical path is that package
plus its name, so moving it between modules changes no stored file.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any

from torch import nn

from pixward.errors import PixwardError

type Spec = dict[str, Any]  # {"class_path": …, "init_args": {…}}, nested as in a config

_NETWORK_PACKAGES = ("pixward.detection", "pixward.filters", "pixward.hiding", "pixward.networks")
_PACKAGES = (*_NETWORK_PACKAGES, "attacks.callbacks", "attacks", "datamodules", "lightning_modules")


def get_package_path(class_path: str) -> str:
    """`class_path` without the modules between a registered package and the class name."""
    package = next((package for package in _PACKAGES if class_path.startswith(f"{package}.")), None)
    return f"{package}.{class_path.rpartition('.')[2]}" if package else class_path


def get_canonical_path(class_path: str) -> str:
    """The path under which a registered class is stored. Any other path is returned unchanged."""
    package, _, name = (package_path := get_package_path(class_path)).rpartition(".")
    is_exported = package in _PACKAGES and hasattr(importlib.import_module(package), name)
    return package_path if is_exported else class_path


def is_builtin_network(class_path: str) -> bool:
    if class_path.rpartition(".")[0] not in _NETWORK_PACKAGES:
        return False
    candidate = pkgutil.resolve_name(class_path)
    return isinstance(candidate, type) and issubclass(candidate, nn.Module)


def build_builtin_network(spec: Any) -> Any:
    """Instantiate a spec that names only pixward's own networks."""
    match spec:
        case {"class_path": str(class_path)}:
            if not is_builtin_network(class_path):
                raise PixwardError(
                    f"The stored network names {class_path}, which is not part of pixward, and stored files "
                    "never run code. Pass your own model: Guard.load(directory, classifier=model)."
                )
            arguments = {
                name: build_builtin_network(value) for name, value in spec.get("init_args", {}).items()
            }
            return pkgutil.resolve_name(class_path)(**arguments)
        case list():
            return [build_builtin_network(item) for item in spec]
    return spec


def iterate_specs(config: Any) -> Iterator[Spec]:
    """Yield every node of `config` that has a class_path, outermost first."""
    if isinstance(config, dict):
        if isinstance(config.get("class_path"), str):
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from iterate_specs(item)
