"""Detect adversarial images and destroy payloads hidden in images."""

# The command line imports this package, and --help must not import torch.
__lazy_modules__ = ["pixward.classifiers.loading", "pixward.files", "pixward.guard", "pixward.sanitizer"]

from pixward.classifiers.loading import Classifier, load_classifier
from pixward.errors import PixwardError, Refused
from pixward.files import CorruptFile, LimitExceeded, Limits, UnsupportedFormat, sanitize_bytes, sanitize_file
from pixward.guard import FileVerdict, Guard, Verdict
from pixward.sanitizer import Sanitizer

__version__ = "0.2.0"

__all__ = [
    "Classifier",
    "CorruptFile",
    "FileVerdict",
    "Guard",
    "LimitExceeded",
    "Limits",
    "PixwardError",
    "Refused",
    "Sanitizer",
    "UnsupportedFormat",
    "Verdict",
    "load_classifier",
    "sanitize_bytes",
    "sanitize_file",
]
