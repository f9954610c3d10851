import torch
from hypothesis import given
from hypothesis import strategies as st

from pixward.serialization.tensors import read_tensors, write_tensors


@given(
    st.lists(st.integers(0, 3), max_size=4),
    st.sampled_from([torch.uint8, torch.bool, torch.long, torch.bfloat16, torch.float32]),
    st.text(min_size=1),
)
def test_any_tensor_survives_round_trip(tmp_path_factory, shape, dtype, name):
    tensors = {name: (9 * torch.rand(shape)).to(dtype).permute(list(reversed(range(len(shape)))))}
    write_tensors(path := tmp_path_factory.getbasetemp() / "tensors", "results", tensors)
    torch.testing.assert_close(read_tensors(path, "results"), tensors, rtol=0, atol=0)
