import torch
from support import FORMAT_V1

from pixward.serialization.networks import StoredNetwork
from pixward.serialization.registry import build_builtin_network


def test_loading_never_touches_global_generator():
    """Restoring the state afterwards would not be enough: another thread may use it meanwhile."""
    states = [torch.get_rng_state()]

    def build_and_record(spec):
        network = build_builtin_network(spec)
        states.append(torch.get_rng_state())
        return network

    StoredNetwork.open(FORMAT_V1 / "networks" / "detector").load(build_and_record)
    assert torch.equal(*states)
