"""Dataclasses whose tensor fields all have one row per image."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class TensorBatch:
    """Row operations apply to every tensor field and nested `TensorBatch`. Other fields are shared."""

    def map_tensors(self, function: Callable[..., Tensor], *others: Self) -> Self:
        """Replace each tensor with `function(tensor, *the same field of others)`."""
        changes: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                changes[name] = function(value, *(getattr(other, name) for other in others))
            elif isinstance(value, TensorBatch):
                changes[name] = value.map_tensors(function, *(getattr(other, name) for other in others))
        return replace(self, **changes)

    def list_tensors(self) -> list[Tensor]:
        tensors = []
        for value in vars(self).values():
            if isinstance(value, Tensor):
                tensors.append(value)
            elif isinstance(value, TensorBatch):
                tensors += value.list_tensors()
        return tensors

    def select_rows(self, indices: Tensor | slice) -> Self:
        return self.map_tensors(lambda tensor: tensor[indices])

    def assign_rows(self, indices: Tensor, rows: Self) -> None:
        """Overwrite the rows at `indices` in place."""
        for tensor, values in zip(self.list_tensors(), rows.list_tensors(), strict=True):
            tensor[indices] = values

    @classmethod
    def concatenate(cls, batches: Iterable[Self]) -> Self:
        first, *others = batches
        return first.map_tensors(lambda *tensors: torch.cat(tensors), *others) if others else first
