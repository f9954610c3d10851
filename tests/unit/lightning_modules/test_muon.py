import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lightning_modules import Muon
from pixward.networks import ResNet


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (32, 1, 2, 2)], ids=["wide", "tall"])
def test_filter_update_has_the_gradients_singular_vectors_and_nearly_equal_singular_values(shape):
    weight = nn.Parameter(torch.randn(shape).to(memory_format=torch.channels_last))
    normalized = weight.detach() * shape[0] ** 0.5 / weight.detach().norm()
    left, values, right = torch.linalg.svd(torch.randn(shape).flatten(1), full_matrices=False)
    weight.grad = (left * torch.linspace(1000, 50, len(values)) @ right).view(shape)
    Muon([weight], lr=0.5, filter_lr_factor=0.2).step()
    update = left.T @ (normalized - weight.detach()).flatten(1) @ right.T / 0.1
    torch.testing.assert_close(update, update.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < update.diag().min() < update.diag().max() < 1.25


def test_other_parameters_follow_sgd():
    actual, expected = copy.deepcopy(layer := nn.Linear(4, 3)), layer
    optimizers = {
        actual: Muon(actual.parameters(), 0.1, 0.8, 0.01),
        expected: torch.optim.SGD(expected.parameters(), 0.1, 0.8, weight_decay=0.01, nesterov=True),
    }
    for inputs in torch.randn(3, 5, 4):
        for network, optimizer in optimizers.items():
            optimizer.zero_grad()
            network(inputs).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


def test_fit_lowers_the_loss_and_resumes_exactly(digits):
    images, labels = digits

    def take_steps(network, optimizer, step_count):
        def compute_loss():
            optimizer.zero_grad()
            (loss := F.cross_entropy(network(images), labels)).backward()
            return loss

        return [optimizer.step(compute_loss).item() for _ in range(step_count)]

    network = ResNet(channels=1, size=28, widths=(8, 16))
    optimizer = Muon(network.parameters(), filter_lr_factor=0.5)
    initial_loss = take_steps(network, optimizer, 5)[0]
    resumed_network = copy.deepcopy(network)
    resumed_optimizer = Muon(resumed_network.parameters(), filter_lr_factor=0.5)
    resumed_optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    losses = take_steps(network, optimizer, 15)
    assert take_steps(resumed_network, resumed_optimizer, 15) == losses
    assert losses[-1] < initial_loss / 2
