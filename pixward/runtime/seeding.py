"""Random number generation that does not depend on an image's batch or rank.

An object that needs the seed of its run reads `torch.initial_seed()` when it is constructed.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pixward.runtime.hashing import compute_image_seeds

_SAMPLING_FUNCTIONS = {
    Tensor.normal_,
    Tensor.uniform_,
    nn.init.kaiming_uniform_,
    nn.init.normal_,
    nn.init.uniform_,
    torch.rand,
    torch.randn,
}


def seed_generators(*components: int) -> None:
    """Seed the global generators of Python, NumPy and torch from a hash of `components`."""
    seed = hash(components) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def sample_seed() -> int:
    """Sample a seed from torch's global generator, so that it follows the caller's seed."""
    return int(torch.randint(2**31, ()))


@contextmanager
def fork_rng(seed: int) -> Iterator[None]:
    """Seed torch's global CPU generator inside the block, and restore it afterwards. Not thread-safe."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class PrivateInitializationRng(TorchFunctionMode):
    """Initializes weights from a private generator in this thread. The global generator is not touched."""

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _SAMPLING_FUNCTIONS and kwargs.get("generator") is None:
            kwargs |= {"generator": self._generator}
        return func(*args, **kwargs)


def sample_image_noise(images: Tensor, like: Tensor, seed: int) -> Tensor:
    """Standard normal noise shaped like `like`. Row i depends only on `images[i]` and `seed`."""
    generators = map(np.random.default_rng, compute_image_seeds(images, "noise", seed))
    rows = [generator.standard_normal(like.shape[1:], np.float32) for generator in generators]
    return torch.from_numpy(np.stack(rows)).to(like)
