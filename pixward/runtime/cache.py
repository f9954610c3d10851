"""A disk cache for expensive tensors, keyed by everything that determines them."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from pixward.errors import PixwardError
from pixward.runtime.hashing import compute_code_digest, compute_digest
from pixward.serialization.tensors import Tensors, read_tensors, write_tensors

_KIND = "cache entry"


class Cache:
    def __init__(self, root: str | Path) -> None:
        self.directory = Path(root) / "cache"

    def get_or_compute(self, compute: Callable[[], Tensors], *inputs: object) -> Tensors:
        """Return the result of `compute`, on the CPU.

        `inputs` must cover all that it depends on, except pixward's code and the numeric precision.
        """
        devices = [value.device.type for value in inputs if isinstance(value, torch.Tensor)]
        key = compute_digest(compute_code_digest(), _get_precision_settings(), devices, inputs)
        path = self.directory / f"{key}.safetensors"
        with suppress(PixwardError):  # a missing or corrupt entry is recomputed
            return read_tensors(path, _KIND)
        tensors = {name: tensor.detach().cpu() for name, tensor in compute().items()}
        write_tensors(path, _KIND, tensors)
        return tensors


def _get_precision_settings() -> list[object]:
    autocast = [
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        for device in ("cpu", "cuda", "mps")
    ]
    tf32 = [torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision]  # type: ignore[attr-defined]
    return [torch.get_default_dtype(), *autocast, *tf32]
