"""Device placement and host synchronization, checked on a CPU, and CUDA graphs where there is a GPU."""

import copy

import pytest
import torch
from support.attacked_models import WrappedModel
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from attacks import APGD, PGD, CarliniWagner, FastL2, Square
from attacks.loop import StepLoop

parametrize_attacks = pytest.mark.parametrize(
    "attack",
    [
        FastL2(),
        CarliniWagner(0, 2, 20, 0.3, 10),
        PGD(0.1, 10),
        PGD(0.5, 10, norm="l2"),
        APGD(0.02, steps=25, target_class_count=2),
        APGD(0.1, "l2", steps=25),
        Square(0.02, steps=25),
        Square(0.1, "l2", steps=25),
    ],
    ids=lambda attack: f"{type(attack).__name__}-{getattr(attack, 'norm', 'l2')}",
)
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a CUDA device.")

_HOST_OPERATIONS = {"_local_scalar_dense", "is_nonzero", "nonzero", "equal", "masked_select", "lift_fresh"}


class DeviceChecker(TorchDispatchMode):
    """Records operations that would synchronize with the host, ignore the input's device, or use float64."""

    def __init__(self):
        super().__init__()
        self.violations, self.operation_count = set(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operation_count += 1
        name, result = operation.overloadpacket.__name__, operation(*args, **kwargs or {})
        has_mask_index = name.startswith("index") and any(
            getattr(index, "dtype", None) == torch.bool for index in args[1] if isinstance(args[1], list)
        )
        is_misplaced = isinstance(result, torch.Tensor) and (result.is_meta or result.dtype == torch.float64)
        if name in _HOST_OPERATIONS or has_mask_index or is_misplaced:
            self.violations.add(name)
        return result


@pytest.fixture
def problem(sample_images):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 5))
    nn.init.normal_(model[-1].weight)
    images = sample_images(21, 3, 8, 8)
    return model, images, model(images).argmax(1)


@parametrize_attacks
def test_steps_need_no_host_synchronization_default_device_or_float64(attack, problem, monkeypatch):
    checker, run_steps = DeviceChecker(), StepLoop.run_steps

    def run_checked_steps(loop, state, step_count):
        state = run_steps(loop, state, 1)  # The first forward pass validates the logits.
        with torch.device("meta"), checker:  # A tensor that is created without a device is now a meta tensor.
            return run_steps(loop, state, step_count - 1)

    monkeypatch.setattr(StepLoop, "run_steps", run_checked_steps)
    model, images, labels = problem
    attack(model, images, labels)
    assert checker.operation_count > 100
    assert checker.violations == set()


@requires_cuda
@parametrize_attacks
def test_graph_replay_matches_eager_steps_and_examples_hold_on_cpu(attack, problem, monkeypatch):
    model, images, labels = problem
    results, forward_counts = [], []
    for graph_flag in "10":
        monkeypatch.setenv("PIXWARD_CUDA_GRAPHS", graph_flag)
        torch.manual_seed(0)
        counted = WrappedModel(copy.deepcopy(model).cuda())
        results.append(attack(counted, images.cuda(), labels.cuda()).map_tensors(torch.Tensor.cpu))
        forward_counts.append(len(counted.batch_sizes))
    graph_result, eager_result = results
    assert forward_counts[0] < forward_counts[1]
    assert (graph_result.success == eager_result.success).float().mean() > 0.9
    assert graph_result.distance.median() == pytest.approx(eager_result.distance.median(), rel=0.05)
    assert torch.equal(graph_result.success, model(graph_result.images).argmax(1) != labels)


@requires_cuda
@pytest.mark.parametrize(
    "preprocess",
    [lambda images: images.cpu().cuda(), lambda images: images + 0.01 * torch.rand(()).item()],
    ids=["synchronizing", "random"],
)
def test_model_that_needs_the_host_runs_eagerly(preprocess, problem, monkeypatch):
    monkeypatch.setenv("PIXWARD_CUDA_GRAPHS", "1")
    model, images, labels = (value.cuda() for value in problem)
    counted = WrappedModel(model, preprocess=preprocess)
    assert PGD(0.3, 20)(counted, images, labels).success.all()
    assert len(counted.batch_sizes) > 20
