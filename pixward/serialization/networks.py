"""A trained network on disk: its weights, beside a JSON file with its spec and training record."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from pixward.errors import PixwardError
from pixward.runtime.seeding import PrivateInitializationRng
from pixward.serialization.atomic import write_atomically
from pixward.serialization.header import CorruptStoredFileError, create_header, validate_header
from pixward.serialization.migrations import migrate_specs
from pixward.serialization.registry import Spec, build_builtin_network
from pixward.serialization.tensors import Tensors, read_tensors, write_tensors

SPEC_FILE, _WEIGHTS_FILE = "network.json", "network.safetensors"
_SHIPPED_DIRECTORY = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class StoredNetwork:
    directory: Path
    spec: Spec
    training: dict[str, Any]
    preprocessing: dict[str, Any] | None = None
    class_names: list[str] | None = None

    @classmethod
    def open(cls, directory: Path) -> Self:
        path = directory / SPEC_FILE
        try:
            content = dict(json.loads(path.read_bytes()))
            validate_header(path, content, "network")
            spec, training = migrate_specs(dict(content["network"])), dict(content["training"])
        except PixwardError:
            raise
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise CorruptStoredFileError(path, error) from error
        return cls(directory, spec, training, content.get("preprocessing"), content.get("class_names"))

    @classmethod
    def find(cls, name_or_directory: str | Path, category: str) -> Self:
        """Open a directory, or a shipped network of `category`: "guards" or "sanitizers"."""
        names = sorted(path.name for path in (_SHIPPED_DIRECTORY / category).glob("*"))
        if name_or_directory in names:
            return cls.open(_SHIPPED_DIRECTORY / category / name_or_directory)
        if not Path(name_or_directory).is_dir():
            raise PixwardError(
                f"{name_or_directory} is neither a directory nor one of the shipped {category}: "
                f"{', '.join(names)}."
            )
        return cls.open(Path(name_or_directory))

    def load(self, build: Callable[[Spec], nn.Module] = build_builtin_network) -> nn.Module:
        """Build the network and load its weights, in evaluation mode."""
        try:
            with PrivateInitializationRng():
                network = build(self.spec)
        except PixwardError:
            raise
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise CorruptStoredFileError(self.directory / SPEC_FILE, str(error).partition("\n")[0]) from error
        # Updating the network's own state dict keeps the version metadata that some architectures require.
        state_dict = network.state_dict()
        state_dict.clear()
        state_dict.update(self.read_weights())
        try:
            network.load_state_dict(state_dict)
        except RuntimeError as error:
            raise PixwardError(
                f"The weights in {self.directory} do not match the network in its {SPEC_FILE}. "
                "If the network's code has changed, fit it again."
            ) from error
        return network.eval()

    def read_weights(self) -> Tensors:
        return read_tensors(self.directory / _WEIGHTS_FILE, "weights")

    def write(self, weights: Mapping[str, Tensor]) -> None:
        content = create_header("network") | {"network": migrate_specs(self.spec), "training": self.training}
        optional: dict[str, Any] = {"preprocessing": self.preprocessing, "class_names": self.class_names}
        content |= {key: value for key, value in optional.items() if value}
        with write_atomically(self.directory / SPEC_FILE) as temporary_path:
            temporary_path.write_text(json.dumps(content, indent=2) + "\n")
            write_tensors(self.directory / _WEIGHTS_FILE, "weights", weights)  # the spec file appears last
