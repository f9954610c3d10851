"""Read weights from users' checkpoints, without running code from them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from pixward.errors import PixwardError
from pixward.serialization.tensors import Tensors

_LEGACY_SIGNATURE = b"\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"  # the pickled magic number of torch.save before 1.6


class _InertObject:
    """Unpickled in place of every foreign class or function, none of which is imported."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: Tensors  # nested mappings are flattened, so their keys are prefixes

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise PixwardError(f"Checkpoint {path} does not exist.")
        remedy = "Save it with torch.save(model.state_dict(), path)."
        try:
            tensors = dict(_flatten_tensors(_read_content(path)))
        except PixwardError:
            raise
        except Exception as error:  # unpickling can raise any exception type
            raise PixwardError(
                f"{path} is corrupt, or cannot be read without running code. {remedy}"
            ) from error
        if not tensors:
            raise PixwardError(f"{path} holds no state dict, and pickled models are never run. {remedy}")
        return cls(path, tensors)

    def find_prefixes(self, network: nn.Module) -> list[str]:
        """The prefixes under which most of the network's keys are stored. An EMA copy comes first."""
        keys = [*network.state_dict()]
        first_key = next(iter(keys), "")
        candidates = [
            name.removesuffix(first_key)
            for name in self.tensors
            if name == first_key or name.endswith(f".{first_key}")
        ]
        counts = {prefix: sum(prefix + key in self.tensors for key in keys) for prefix in candidates}
        prefixes = [prefix for prefix, count in counts.items() if count == max(counts.values())]
        return sorted(prefixes, key=lambda prefix: not _is_ema(prefix)) or [""]

    def load_into(self, network: nn.Module, model_name: str) -> str | None:
        """Return a note on which copy of the weights was loaded, if the file has several."""
        prefix, *other_prefixes = self.find_prefixes(network)
        state = network.state_dict()  # it carries the version metadata that some modules require
        if not state:
            raise PixwardError(f"{model_name} has no parameters to load {self.path} into.")
        stored = {
            name.removeprefix(prefix): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(prefix)
            and not any(name.startswith(other) for other in other_prefixes if other.startswith(prefix))
        }
        if mismatch := _describe_mismatch(state, stored):
            raise PixwardError(
                f"The weights in {self.path} do not fit {model_name}: {mismatch}.\n"
                "If the model has other arguments, such as img_size or in_chans, create it in a function "
                "and name that as FILE.py:FUNCTION."
            )
        state.update({key: stored[key] for key in state.keys() & stored.keys()})
        network.load_state_dict(state)
        if not other_prefixes:
            return None
        return (
            f"{self.path} holds {1 + len(other_prefixes)} copies of the weights. Using the "
            f"{'EMA' if _is_ema(prefix) else 'first'} copy, {prefix}*. To use another, save it alone."
        )


def _read_content(path: Path) -> Any:
    with path.open("rb") as file:
        head = file.read(32)
    if head[8:9] == b"{":  # the JSON header, after its length
        return safetensors.torch.load_file(path)
    if _LEGACY_SIGNATURE in head:
        raise PixwardError(
            f"{path} has the legacy format of torch before 1.6, which cannot be read without running code.\n"
            "If you trust it, convert it: torch.save(torch.load(path, 'cpu', weights_only=False), new_path)."
        )
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_InertObject, name) for name in names]):
        return torch.load(path, "cpu", weights_only=True)


def _flatten_tensors(content: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor) and prefix:
        yield prefix.removesuffix("."), content.detach()
    elif isinstance(content, Mapping):
        for key, value in content.items():
            yield from _flatten_tensors(value, f"{prefix}{key}.")


def _is_ema(prefix: str) -> bool:
    return "ema" in prefix.lower().replace("_", ".").split(".")


def _describe_mismatch(expected: Tensors, stored: Tensors) -> str | None:
    for key, tensor in expected.items():
        if key not in stored:
            if not key.endswith("num_batches_tracked"):  # absent from old checkpoints
                return f"{key} is missing"
        elif stored[key].shape != tensor.shape:
            return f"{key} has shape {tuple(stored[key].shape)}, expected {tuple(tensor.shape)}"
    # Extra layers mean another architecture. Other extra tensors are training state.
    return next((f"{key} is unexpected" for key in stored.keys() - expected if key.endswith(".weight")), None)
