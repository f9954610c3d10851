"""`Ensemble` beside the standard version of AutoAttack, on the same test images and without rounding."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import peers
import torch
import workloads
from attack_speed import run_attack
from safetensors.torch import load_file
from timing import Row, time_interleaved
from torch import Tensor, nn
from torch.nn import functional as F
from workloads import BenchmarkOptions, Case

import attacks
from attacks.base import verify_success
from attacks.norm_ball import Norm, create_norm_ball
from datamodules import CIFAR10, MNIST
from datamodules.loaders import collect_dataset
from pixward.images.tensors import from_uint8
from pixward.networks import CNN

_DATAMODULES = {"mnist": MNIST, "cifar10": CIFAR10}
_IMAGE_COUNT = 300
_EPOCHS = 3
_TRAINING_BATCH_SIZE = 100
_TRADES_LAYERS = [
    *(f"feature_extractor.conv{n}" for n in (1, 2, 3, 4)),
    *(f"classifier.fc{n}" for n in (1, 2, 3)),
]
_SKIPPED_ROW: Row = {"Skipped": "Set PIXWARD_TEST_DATA to a directory with models/mnist_trades.safetensors."}


class ReduceBitDepth(nn.Module):
    """Rounds the input to 3 bits, which makes every gradient zero."""

    def forward(self, images: Tensor) -> Tensor:
        return (7 * images).round() / 7


def load_split(dataset: str, split: str, device: str) -> tuple[Tensor, Tensor]:
    datamodule = _DATAMODULES[dataset]()
    datamodule.prepare_data()
    images, labels = collect_dataset(getattr(datamodule, f"{split}_dataloader")())
    return images.to(device), labels.to(device)


def train_small_model(dataset: str, attack: attacks.PGD, device: str) -> nn.Module:
    """Adversarially train a CNN that is small enough for AutoAttack on a CPU."""
    torch.manual_seed(0)
    images, labels = load_split(dataset, "train", device)
    model = nn.Sequential(
        nn.Conv2d(images.shape[1], 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()
    )
    model.extend([nn.Flatten(), nn.LazyLinear(100), nn.ReLU(), nn.Linear(100, 10)])
    model.to(device)(from_uint8(images[:1]))
    model.to(memory_format=torch.channels_last)
    batches = torch.cat([torch.randperm(len(images)) for _ in range(_EPOCHS)]).split(_TRAINING_BATCH_SIZE)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(batches))
    for step, indices in enumerate(batches):
        originals = from_uint8(images[indices])
        examples = attack.perturb(model, originals, attacks.Objective(labels[indices], targeted=False))
        warmup = min(1, 3 * step / len(batches))
        F.cross_entropy(model(originals.lerp(examples, warmup)), labels[indices]).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return model.eval().requires_grad_(False)


def load_trades_model(device: str) -> nn.Module:
    """The MNIST model of Zhang et al. (yaodongyu/TRADES): the layers of `CNN`, without input scaling."""
    path = Path(os.environ["PIXWARD_TEST_DATA"], "models", "mnist_trades.safetensors")
    weights, model = load_file(path), nn.Sequential(*CNN())
    layers = [layer for layer in model if hasattr(layer, "weight")]
    for layer, name in zip(layers, _TRADES_LAYERS, strict=True):
        layer.load_state_dict({key: weights[f"{name}.{key}"] for key in ("weight", "bias")})
    return model.eval().requires_grad_(False).to(device)


def find_broken_images(case: Case, examples: Tensor, epsilon: float, norm: Norm) -> Tensor:
    """Verify in float32 that each example is misclassified, within the budget, and in [0, 1]."""
    is_valid = create_norm_ball(case.images, epsilon, norm, quantize=False).contains(examples)
    is_valid &= (examples == examples.clamp(0, 1)).all((1, 2, 3))
    return is_valid & verify_success(case.model, examples, attacks.Objective(case.labels, targeted=False))


def compare_with_autoattack(name: str, case: Case, epsilon: float, norm: Norm) -> Row:
    torch.manual_seed(0)
    functions = {
        "ours": partial(run_attack, attacks.Ensemble(epsilon, norm, quantize=False)),
        "AutoAttack": partial(peers.run_autoattack, epsilon, norm),
    }
    ours, theirs = time_interleaved(functions, [case]).values()
    our_mask, their_mask = (find_broken_images(case, run.results[0], epsilon, norm) for run in (ours, theirs))
    return {
        "Model": name,
        "Budget": f"{norm} {epsilon:.3g}",
        "Images": len(case.images),
        "Correct": int((~find_broken_images(case, case.images, epsilon, norm)).sum()),
        "Robust: ours, AutoAttack": f"{(~our_mask).sum()}, {(~their_mask).sum()}",
        "Only ours, only theirs": f"{(our_mask & ~their_mask).sum()}, {(their_mask & ~our_mask).sum()}",
        "Seconds: ours, AutoAttack": f"{ours.seconds[0]:.1f}, {theirs.seconds[0]:.1f}",
        "Times as fast": f"{theirs.seconds[0] / ours.seconds[0]:.1f}",
    }


def create_test_case(model: nn.Module, dataset: str, device: str) -> Case:
    images, labels = load_split(dataset, "test", device)
    return Case(model.eval(), from_uint8(images[:_IMAGE_COUNT]), labels[:_IMAGE_COUNT], None)


def measure_small_models(options: BenchmarkOptions) -> Iterator[Row]:
    create_case = partial(create_test_case, device=options.device)
    for norm, epsilon in [("linf", 8 / 255), ("l2", 0.5)]:
        model = train_small_model(
            "cifar10", attacks.PGD(epsilon, 1, 1.25 * epsilon, norm=norm), options.device
        )
        yield compare_with_autoattack(
            f"CIFAR-10, {norm} training", create_case(model, "cifar10"), epsilon, norm
        )
    model = train_small_model("mnist", attacks.PGD(0.31, 4), options.device)
    masked_model = nn.Sequential(ReduceBitDepth(), model)
    yield compare_with_autoattack("MNIST, 3-bit input", create_case(masked_model, "mnist"), 0.3, "linf")
    yield compare_with_autoattack("MNIST, linf training", create_case(model, "mnist"), 0.3, "linf")


def measure_undefended_resnet(options: BenchmarkOptions) -> Iterator[Row]:
    case = workloads.create_cases("resnet18", options, targeted=False)[0]
    yield compare_with_autoattack("ResNet-18, undefended", case, 4 / 255, "linf")


def measure_trades_beside_autoattack(options: BenchmarkOptions) -> Iterator[Row]:
    if "PIXWARD_TEST_DATA" not in os.environ:
        yield _SKIPPED_ROW
        return
    case = create_test_case(load_trades_model(options.device), "mnist", options.device)
    yield compare_with_autoattack("MNIST, TRADES", case, 0.3, "linf")


def measure_trades(options: BenchmarkOptions) -> Iterator[Row]:
    """All 10,000 test digits."""
    if "PIXWARD_TEST_DATA" not in os.environ:
        yield _SKIPPED_ROW
        return
    model = load_trades_model(options.device)
    images, labels = load_split("mnist", "test", options.device)
    chunks = zip(from_uint8(images).split(1000), labels.split(1000), strict=True)
    cases = {seed: Case(model, *chunk, None) for seed, chunk in enumerate(chunks)}

    def count_robust(seed: int) -> int:
        torch.manual_seed(seed)
        examples = run_attack(attacks.Ensemble(0.3, quantize=False), cases[seed])
        return int((~find_broken_images(cases[seed], examples, 0.3, "linf")).sum())

    (samples,) = time_interleaved({"ours": count_robust}, cases).values()
    yield {
        "Robust accuracy": f"{sum(samples.results) / len(labels):.2%}",
        "Published, AutoAttack": "92.81%",
        "Seconds": f"{sum(samples.seconds):.0f}",
    }
