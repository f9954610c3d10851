import pytest
import torch
from torch import distributed

from datamodules.loaders import TensorBatchDataset, create_tensor_loader


@pytest.mark.parametrize(("shuffle_seed", "shard_sizes"), [(0, [4, 4]), (None, [6, 5])])
def test_shards_are_disjoint_and_not_padded(shuffle_seed, shard_sizes, monkeypatch):
    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    shards = []
    for rank in range(2):
        monkeypatch.setattr(distributed, "get_rank", lambda rank=rank: rank)
        loader = create_tensor_loader(TensorBatchDataset([torch.arange(11)]), 2, shuffle_seed)
        batches = [indices for (indices,) in loader]
        assert len(batches) == len(loader)
        shards.append(torch.cat(batches).tolist())
    assert list(map(len, shards)) == shard_sizes
    assert not set(shards[0]) & set(shards[1])


def test_each_epoch_has_its_own_order():
    loader = create_tensor_loader(TensorBatchDataset([torch.arange(50)]), 50, shuffle_seed=0)
    [(first,)] = loader
    loader.sampler.set_epoch(1)
    [(second,)] = loader
    assert not torch.equal(first, second)
    assert sorted(second.tolist()) == list(range(50))
