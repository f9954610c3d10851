import os
import struct
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import require_resource
from support.commands import CommandResult
from support.images import PHOTO
from torch.nn import functional as F

import cli
from datamodules import Digits
from datamodules.loaders import collect_dataset
from pixward.images.tensors import from_uint8
from pixward.networks import CNN
from pixward_lab.process import configure_process
lazy from pixward_lab.tracking.store import RunStore

configure_process()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_config(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="session")
def digits():
    """64 test digits and their labels."""
    return next(iter(Digits(eval_batch_size=64).test_dataloader()))


@pytest.fixture(scope="session")
def digit_classifier():
    """A small CNN, about 90% accurate."""
    torch.manual_seed(0)
    network = CNN(widths=(8, 8, 16, 16, 64, 64), dropout=0.1)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for images, labels in [*Digits(batch_size=32).train_dataloader()] * 2:
        F.cross_entropy(network(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return network.eval()


@pytest.fixture(scope="session")
def tiny_data_root(tmp_path_factory):
    """A few hundred digits in the file formats of MNIST and CIFAR-10, and a directory of photos."""
    root = tmp_path_factory.mktemp("data")
    images, labels = collect_dataset(Digits(train_limit=720).train_dataloader())
    (mnist := root / "MNIST" / "raw").mkdir(parents=True)
    for prefix, split in {"train": slice(600), "t10k": slice(600, 632)}.items():
        count = len(labels[split])
        pixels, classes = images[split].numpy().tobytes(), labels[split].byte().numpy().tobytes()
        (mnist / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, count, 28, 28) + pixels)
        (mnist / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + classes)
    (cifar := root / "cifar-10-batches-bin").mkdir()
    rgb_pixels = F.pad(images, (2, 2, 2, 2)).repeat(1, 3, 1, 1).flatten(1)
    records = torch.cat([labels[:, None].byte(), rgb_pixels], dim=1).chunk(6)
    for name, chunk in zip([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"], records, strict=True):
        (cifar / f"{name}.bin").write_bytes(chunk.numpy().tobytes())
    (root / "photos").mkdir()
    for index in range(12):
        PHOTO.rotate(30 * index).save(root / "photos" / f"{index}.png")
    return root


@pytest.fixture(scope="session")
def full_data_root():
    reason = "Set PIXWARD_TEST_SETS to a data directory with the full MNIST and CIFAR-10 to run this."
    return Path(require_resource(os.environ.get("PIXWARD_TEST_SETS"), reason)).resolve()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_data_root):
    """A working directory, and therefore a store, for each test module."""
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("wörk space")
        patch.chdir(directory)
        patch.setenv("PIXWARD_DATA", str(tiny_data_root))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.setattr(sys, "path", [*sys.path])  # --plugin appends its directory
        yield directory
        sys.modules.pop("mine", None)


@pytest.fixture
def run_cli(workspace, capsys):
    """Runs a command line through the real entry point, in this process."""

    def run_command(command, *extra_arguments):
        return CommandResult(cli.main([*command.split(), *map(str, extra_arguments)]), *capsys.readouterr())

    return run_command


@pytest.fixture
def run_store(workspace):
    return RunStore.from_environment()


@pytest.fixture
def sample_images():
    return lambda *shape: from_uint8(torch.randint(256, shape, dtype=torch.uint8))
