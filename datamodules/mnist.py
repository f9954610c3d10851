from torchvision import datasets

from datamodules.base import LabeledImages, TensorImages
from datamodules.download import (
    CorruptDatasetError,
    get_data_root,
    translate_download_errors,
    verify_checksum,
)

_SIZES_AND_CHECKSUMS = {
    "train-images-idx3-ubyte": (47_040_016, "6bbc9ace898e44ae57da46a324031adb"),
    "train-labels-idx1-ubyte": (60_008, "a25bea736e30d166cdddb491f175f624"),
    "t10k-images-idx3-ubyte": (7_840_016, "2646ac647ad5339dbf082846283269ea"),
    "t10k-labels-idx1-ubyte": (10_008, "27ae3e4e09519cfbb04c329615203637"),
}


class MNIST(TensorImages):
    """70,000 grayscale digits, 28 × 28 (LeCun, Cortes and Burges). Downloaded on first use."""

    def prepare_data(self) -> None:
        directory = get_data_root() / "MNIST" / "raw"
        if not all((directory / name).exists() for name in _SIZES_AND_CHECKSUMS):
            with translate_download_errors("MNIST", directory):
                datasets.MNIST(get_data_root(), download=True)

    def read(self, train: bool) -> LabeledImages:
        prefix = "train" if train else "t10k"
        readers = {
            f"{prefix}-images-idx3-ubyte": datasets.mnist.read_image_file,
            f"{prefix}-labels-idx1-ubyte": datasets.mnist.read_label_file,
        }
        columns = []
        for name, reader in readers.items():
            path = get_data_root() / "MNIST" / "raw" / name
            verify_checksum(path, *_SIZES_AND_CHECKSUMS[name])
            try:
                columns.append(reader(path))
            except (AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
                raise CorruptDatasetError(path) from error
        images, labels = columns
        return images[:, None], labels
