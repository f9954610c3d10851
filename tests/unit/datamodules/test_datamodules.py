import torch

from datamodules import CIFAR10, MNIST, Digits, Poisoned
from datamodules.loaders import collect_dataset
from pixward.hiding import LSB
from pixward.images.tensors import from_uint8
from pixward.runtime.hashing import compute_image_seeds


def get_image_ids(loader):
    return set(compute_image_seeds(from_uint8(collect_dataset(loader)[0])))


def test_splits_are_disjoint_and_independent_of_seed():
    digits = Digits()
    train, val, test = map(
        get_image_ids, [digits.train_dataloader(), digits.val_dataloader(), digits.test_dataloader()]
    )
    assert [len(train), len(val), len(test), len(train | val | test)] == [3600, 400, 1000, 5000]
    torch.manual_seed(1)
    assert get_image_ids(Digits().val_dataloader()) == val


def test_mnist_and_cifar10_file_formats_give_same_pixels(workspace):
    (gray, gray_labels), (rgb, rgb_labels) = MNIST().read(train=True), CIFAR10().read(train=True)
    assert gray.shape == (600, 1, 28, 28)
    assert torch.equal(rgb[:, :, 2:-2, 2:-2], gray.expand(-1, 3, -1, -1))
    assert torch.equal(gray_labels, rgb_labels.long())


def test_poisoned_image_hides_secret_of_its_new_class():
    base = Digits(train_limit=100)
    covers, labels = collect_dataset(base.train_dataloader())
    images, poisoned_labels = collect_dataset(Poisoned(base, LSB()).train_dataloader())
    is_poisoned = poisoned_labels != labels
    assert is_poisoned.sum() == 40
    assert torch.equal(images[~is_poisoned], covers[~is_poisoned])
    for container, label in zip(images[is_poisoned], poisoned_labels[is_poisoned], strict=True):
        assert (covers[labels == label] >> 4 == container & 15).flatten(1).all(1).any()
