"""Image data sets, and the adversarial and poisoned sets that wrap any of them."""

from datamodules.adversarial import Adversarial
from datamodules.base import TensorImages
from datamodules.cifar10 import CIFAR10
from datamodules.digits import Digits
from datamodules.image_folder import ImageFolder
from datamodules.mnist import MNIST
from datamodules.photos import Photos
from datamodules.poisoned import Poisoned
from datamodules.stored_images import StoredImages

__all__ = [
    "CIFAR10",
    "MNIST",
    "Adversarial",
    "Digits",
    "ImageFolder",
    "Photos",
    "Poisoned",
    "StoredImages",
    "TensorImages",
]
