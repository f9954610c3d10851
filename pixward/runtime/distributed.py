"""The sharding rule, and per-image results gathered across ranks."""

import torch
from torch import Tensor, distributed

from pixward.serialization.tensors import Tensors


def get_rank_and_world_size() -> tuple[int, int]:
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def get_shard_slice() -> slice:
    """Rank r of n owns items r, r + n, r + 2n, …"""
    rank, world_size = get_rank_and_world_size()
    return slice(rank, None, world_size)


def get_shard_indices(count: int) -> Tensor:
    """The indices that this rank owns among `count` items."""
    return torch.arange(count)[get_shard_slice()]


class ResultAccumulator:
    """Collects named columns batch by batch."""

    def __init__(self) -> None:
        self._batches: list[Tensors] = []
        self._row_count = 0

    def get_next_indices(self, count: int) -> Tensor:
        """The data set indices of this rank's next `count` rows."""
        shard = get_shard_slice()
        return torch.arange(self._row_count, self._row_count + count).mul(shard.step).add(shard.start)

    def add(self, indices: Tensor | None = None, **columns: Tensor) -> None:
        """Append rows. `indices` are their data set indices, if they do not follow the sharding rule."""
        count = len(next(iter(columns.values())))
        columns["indices"] = self.get_next_indices(count) if indices is None else indices
        self._batches.append({name: column.detach().cpu() for name, column in columns.items()})
        self._row_count += count

    def gather_and_reset(self) -> Tensors:
        """Return the rows of all ranks in data set order. This is a collective call."""
        shards = [self._batches] * get_rank_and_world_size()[1]
        if distributed.is_initialized():
            with torch.inference_mode(False):
                distributed.all_gather_object(shards, self._batches)
        self._batches, self._row_count = [], 0
        batches = [batch for shard in shards for batch in shard]
        columns = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        order = columns.pop("indices").argsort()
        return {name: column[order] for name, column in columns.items()}
