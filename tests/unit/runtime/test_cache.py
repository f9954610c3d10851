import torch

from pixward.runtime.cache import Cache


def test_entry_computed_under_autocast_is_not_served_in_float32(tmp_path):
    cache, matrix = Cache(tmp_path), torch.rand(8, 8)

    def get_product():
        return cache.get_or_compute(lambda: {"product": (matrix @ matrix).float()}, matrix)["product"]

    with torch.autocast("cpu", torch.bfloat16):
        assert not torch.equal(get_product(), matrix.double().matrix_power(2).float())
    assert torch.equal(get_product(), matrix @ matrix)
