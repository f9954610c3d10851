"""The models and images of the benchmarks. No attack was tuned on these images, or on ResNet-50."""

import random
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import torch
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from torchvision.transforms.v2.functional import pil_to_tensor

from datamodules import CIFAR10, MNIST
from datamodules.loaders import collect_dataset
from pixward import Guard
from pixward.classifiers import architectures
from pixward.images.tensors import from_uint8
from pixward.networks import Normalized
from pixward.runtime.batching import forward_in_chunks
from pixward_lab.stages.request import Request
from pixward_lab.stages.runner import Stage, StageRunner
from pixward_lab.tracking.store import RunStore

# Images per round: on a CPU, where the peers run fastest at this size, and on a GPU.
BATCH_SIZES = {"mnist": (128, 512), "cifar10": (32, 256), "resnet18": (3, 32), "resnet50": (2, 32)}
_PHOTO_SIZE = 224


@dataclass(frozen=True)
class BenchmarkOptions:
    models: list[str]
    photos: Path | None
    rounds: int
    device: str

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"


@dataclass(frozen=True)
class Case:
    """The input of one round of an attack. The labels are the model's own predictions."""

    model: nn.Module
    images: Tensor
    labels: Tensor
    targets: Tensor | None

    @property
    def classes(self) -> Tensor:
        return self.labels if self.targets is None else self.targets


@cache
def load_model(name: str, device: str) -> nn.Module:
    if not name.startswith("resnet"):
        return Guard.load(name).classifier.to(device)
    network = architectures.create_architecture(full_name := f"timm:{name}.a1_in1k", pretrained=True)
    known = architectures.get_input_config(full_name, network)
    return Normalized(network, known.mean, known.std).eval().requires_grad_(False).to(device)


def load_photos(directory: Path | None, count: int) -> list[Image.Image]:
    """The directory's photos, repeated if needed, or else random crops of scikit-learn's two photos."""
    if directory:
        return [Image.open(path).convert("RGB") for path in islice(cycle(sorted(directory.iterdir())), count)]
    generator = random.Random(0)
    corners = [(generator.randrange(200), generator.randrange(400)) for _ in range(count)]
    return [
        Image.fromarray(photo[top : top + _PHOTO_SIZE, left : left + _PHOTO_SIZE])
        for photo, (top, left) in zip(cycle(load_sample_images().images), corners)
    ]


def write_mosaic(options: BenchmarkOptions, width: int, height: int, path: str) -> str:
    """Write a JPEG of tiled photos, which has detail everywhere."""
    image = Image.new("RGB", (width, height))
    corners = [(left, top) for top in range(0, height, _PHOTO_SIZE) for left in range(0, width, _PHOTO_SIZE)]
    for corner, photo in zip(corners, load_photos(options.photos, len(corners)), strict=True):
        image.paste(photo, corner)
    image.save(path, quality=90)
    return path


def load_images(name: str, count: int, options: BenchmarkOptions) -> Tensor:
    if name.startswith("resnet"):
        photos = (
            ImageOps.fit(photo, (_PHOTO_SIZE, _PHOTO_SIZE)) for photo in load_photos(options.photos, count)
        )
        return from_uint8(torch.stack([*map(pil_to_tensor, photos)])).to(options.device)
    datamodule = {"mnist": MNIST, "cifar10": CIFAR10}[name](test_limit=count)
    datamodule.prepare_data()
    return from_uint8(collect_dataset(datamodule.test_dataloader())[0]).to(options.device)


@torch.no_grad()
def split_into_cases(model: nn.Module, images: Tensor, rounds: int, targeted: bool = True) -> list[Case]:
    logits = forward_in_chunks(model, images)
    labels, class_count = logits.argmax(1), logits.shape[1]
    offsets = torch.randint(1, class_count, labels.shape, generator=torch.Generator().manual_seed(0))
    targets = (labels + offsets.to(labels)) % class_count
    columns = images.contiguous().chunk(rounds), labels.chunk(rounds), targets.chunk(rounds)
    return [Case(model, *row[:2], row[2] if targeted else None) for row in zip(*columns, strict=True)]


def create_cases(
    name: str, options: BenchmarkOptions, targeted: bool = True, fraction: float = 1
) -> list[Case]:
    """`fraction` scales the CPU batch size, for peers that take a thousand steps."""
    size = BATCH_SIZES[name][1] if options.on_gpu else max(1, round(fraction * BATCH_SIZES[name][0]))
    images = load_images(name, size * options.rounds, options)
    return split_into_cases(load_model(name, options.device), images, options.rounds, targeted)


def run_stage(subcommand: str, config: str, overlay: dict[str, object] | None = None) -> Stage:
    return StageRunner(RunStore.from_environment()).run(Request(subcommand, [config], overlay=overlay or {}))


@cache
def fit_digits_detector() -> str:
    """Train the demo's classifier and 45-view detector, and return the detector's run id."""
    run_stage("fit", "classifier/digits")
    run_stage("predict", "classifier/digits")
    return run_stage("fit", "detector/digits").run_id
