"""The shipped CIFAR-10 guards on real test images."""

import pytest

from attacks import Informed
from datamodules import CIFAR10
from pixward import Guard


@pytest.fixture
def test_batch(full_data_root, monkeypatch):
    monkeypatch.setenv("PIXWARD_DATA", str(full_data_root))
    return next(iter(CIFAR10(eval_batch_size=300).test_dataloader()))


@pytest.mark.parametrize("name", ["cifar10", "cifar10-robust"])
def test_accuracy_and_false_positive_rate(name, test_batch):
    images, labels = test_batch
    verdict = Guard.load(name)(images, seed=0)
    assert (verdict.labels == labels).float().mean() > 0.7
    assert 0.02 < verdict.flagged.float().mean() < 0.09


def test_robust_guard_protects_images_that_the_plain_guard_does_not(test_batch):
    images, labels = (column[:16] for column in test_batch)
    attack = Informed(8 / 255, steps=10, full_suite=False)
    plain, robust = (
        attack(Guard.load(name).detector, images, labels) for name in ("cifar10", "cifar10-robust")
    )
    assert (~plain.success).sum() <= 1 < 4 <= (~robust.success).sum()


def test_unbounded_attack_leaves_no_image_protected(test_batch):
    images, labels = (column[:8] for column in test_batch)
    assert Informed(1.0, steps=20)(Guard.load("cifar10-robust").detector, images, labels).success.all()
