import shutil

import pytest
import torch
from PIL import Image

from datamodules import ImageFolder, image_folder
from datamodules.loaders import augment_batch, collect_dataset
from pixward.errors import PixwardError


def write_classes(root, class_names=("dog", "cat"), count=20, size=(12, 8), mode="RGB"):
    """Each image's gray level identifies it."""
    for class_index, name in enumerate(class_names):
        (root / name).mkdir(parents=True)
        for index in range(count):
            extension = ["png", "BMP", "tiff"][index % 3]
            Image.new("L", size, 100 * class_index + index).convert(mode).save(
                root / name / f"{index}.{extension}"
            )
    return root


def list_levels(loader):
    return collect_dataset(loader)[0][:, 0, 0, 0].tolist()


def test_splits_are_disjoint_stratified_and_independent_of_location_and_seed(tmp_path):
    data = ImageFolder(write_classes(tmp_path / "first"))
    train, val, test = map(
        list_levels, [data.train_dataloader(), data.val_dataloader(), data.test_dataloader()]
    )
    assert sorted(train + val + test) == [*range(20), *range(100, 120)]
    assert sorted(level // 100 for level in val) == sorted(level // 100 for level in test) == [0, 0, 1, 1]
    torch.manual_seed(1)
    moved = ImageFolder(shutil.copytree(tmp_path / "first", tmp_path / "second"))
    assert list_levels(moved.test_dataloader()) == test
    assert moved.get_metadata()["split"]["digest"] == data.get_metadata()["split"]["digest"]


@pytest.mark.parametrize(
    ("mode", "size", "expected"), [("RGB", (12, 8), [3, 8, 8]), ("L", (90, 200), [1, 64, 64])]
)
def test_metadata_and_labels_come_from_the_directory(tmp_path, mode, size, expected):
    write_classes(tmp_path, count=4, size=size, mode=mode)
    write_classes(tmp_path, [".ipynb_checkpoints", "__MACOSX"], count=1)
    (tmp_path / "cat" / "notes.txt").write_text("not an image")
    data = ImageFolder(tmp_path)
    assert (data.get_metadata()["class_names"], data.get_metadata()["image_shape"]) == (
        ["cat", "dog"],
        expected,
    )
    images, labels = collect_dataset(data.train_dataloader())
    assert [*images.shape] == [4, *expected]
    assert labels.tolist() == (images[:, 0, 0, 0] < 100).tolist()


def test_split_directories_are_not_classes(tmp_path):
    write_classes(tmp_path / "train", count=5)
    write_classes(tmp_path / "test", ["dog"], count=3)
    data = ImageFolder(tmp_path)
    assert collect_dataset(data.test_dataloader())[1].tolist() == [1, 1, 1]
    assert len(list_levels(data.val_dataloader())) == 2


def test_class_named_train_is_a_class(tmp_path):
    assert ImageFolder(write_classes(tmp_path, ["train", "bus"])).files.class_names == ["bus", "train"]


def test_corrupt_file_is_skipped_and_changes_the_fingerprint(tmp_path):
    data = ImageFolder(write_classes(tmp_path))
    fingerprint, path = data.get_fingerprint(), data.files.splits["test"][0].path
    path.write_bytes(b"corrupt")
    with pytest.warns(match=path.name):
        assert len(list_levels(data.test_dataloader())) == 3
    assert data.get_fingerprint() != fingerprint


def test_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(image_folder, "_MAX_CACHED_BYTES", 5 * 3 * 8 * 8)
    loader = ImageFolder(write_classes(tmp_path)).predict_dataloader()
    assert list_levels(loader) == list_levels(loader)
    assert len(loader.dataset._cache) == 5


@pytest.mark.parametrize(
    ("class_names", "count", "message"),
    [([], 0, "not a directory"), (["cat"], 5, "at least 2 class"), (["cat", "dog"], 1, "has no images")],
)
def test_unusable_directory_is_refused(tmp_path, class_names, count, message):
    with pytest.raises(PixwardError, match=message):
        ImageFolder(write_classes(tmp_path / "data", class_names, count)).get_metadata()


def test_shifts_cover_the_range_and_depend_only_on_the_indices():
    images = torch.zeros(200, 1, 5, 5, dtype=torch.uint8)
    images[..., 2, 2] = 255
    shifted = augment_batch(images, range(200), flip=False, max_shift=1)
    assert {tuple(position) for position in shifted.nonzero()[:, 2:].tolist()} == {
        (row, column) for row in (1, 2, 3) for column in (1, 2, 3)
    }
    assert torch.equal(shifted, augment_batch(images, range(200), flip=False, max_shift=1))
