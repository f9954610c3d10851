import numpy as np
import torch
from torchvision.datasets.utils import download_and_extract_archive

from datamodules.base import LabeledImages, TensorImages
from datamodules.download import (
    CorruptDatasetError,
    get_data_root,
    translate_download_errors,
    verify_checksum,
)

_DIRECTORY_NAME = "cifar-10-batches-bin"
_RECORD_SIZE = 1 + 3 * 32 * 32  # a label, then the pixels
_TRAIN_CHECKSUMS = {
    "data_batch_1.bin": "5dd7e06a14cb22eb9f671a540d1b7c25",
    "data_batch_2.bin": "5ea93a67294ea407fff1d09f752e9692",
    "data_batch_3.bin": "942cd6a4bcdd0dd3c604fbe906cb4421",
    "data_batch_4.bin": "ae636b3ba5c66a11e91e8cb52e771fcb",
    "data_batch_5.bin": "53f37980c15c3d472c316c40844f3f0d",
}
_TEST_CHECKSUMS = {"test_batch.bin": "803d5f7f4d78ea53de84dbe85f74fb6d"}


class CIFAR10(TensorImages):
    """60,000 color photos, 32 × 32 (Krizhevsky). The binary edition, downloaded on first use."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    md5 = "c32a1d4ab5d03f1284b67883e8d87530"

    def prepare_data(self) -> None:
        directory = get_data_root() / _DIRECTORY_NAME
        if not all((directory / name).exists() for name in _TRAIN_CHECKSUMS | _TEST_CHECKSUMS):
            with translate_download_errors("CIFAR-10", directory):
                download_and_extract_archive(self.url, get_data_root(), md5=self.md5)

    def read(self, train: bool) -> LabeledImages:
        directory = get_data_root() / _DIRECTORY_NAME
        # Intact files have equal sizes.
        size = max((directory / name).stat().st_size for name in _TRAIN_CHECKSUMS | _TEST_CHECKSUMS)
        batches = []
        for name, md5 in (_TRAIN_CHECKSUMS if train else _TEST_CHECKSUMS).items():
            verify_checksum(directory / name, 10_000 * _RECORD_SIZE, md5)
            data = np.fromfile(directory / name, np.uint8)
            if not size or len(data) != size or size % _RECORD_SIZE or data[::_RECORD_SIZE].max() > 9:
                raise CorruptDatasetError(directory / name)
            batches.append(data.reshape(-1, _RECORD_SIZE))
        records = torch.from_numpy(np.concatenate(batches))
        return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]
