"""Users' own code. A stored network may name only classes that the user has named too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from pixward.errors import PixwardError
from pixward.runtime.hashing import compute_digest, compute_source_digest
from pixward.runtime.imports import import_file_or_module
from pixward.serialization.registry import Spec, is_builtin_network, iterate_specs


@dataclass(frozen=True)
class Allowlist:
    names: frozenset[str] = frozenset()  # modules and class paths

    @classmethod
    def from_plugins(cls, plugins: Sequence[str]) -> Self:
        """Import each FILE.py or module, and allow its classes."""
        return cls(frozenset(import_file_or_module(plugin).__name__ for plugin in plugins))

    def add_config(self, config: Any) -> Self:
        """Return a copy that also allows the classes that the user's config names."""
        return type(self)(self.names | {spec["class_path"] for spec in iterate_specs(config)})

    def validate_spec(self, network_spec: Spec) -> None:
        for spec in iterate_specs(network_spec):
            class_path = spec["class_path"]
            module = class_path.rpartition(".")[0]
            if not (is_builtin_network(class_path) or {class_path, module} & self.names):
                raise PixwardError(
                    f"The stored network names {class_path}, and stored files never import code. "
                    f"If you trust it, add --plugin {module}.py (or --plugin {module} if it is installed)."
                )


def compute_plugin_digest(config: Any) -> str:
    """Digest of the source files that define the classes in `config`."""
    modules = {spec["class_path"].rpartition(".")[0] for spec in iterate_specs(config)}
    return compute_digest([compute_source_digest(name) for name in sorted(modules)])
