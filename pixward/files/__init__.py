"""Decode image files as browsers display them, and encode new files from sanitized pixels."""

# Reading and discovering files must not import the pixel stage.
__lazy_modules__ = ["pixward.files.sanitize"]

from pixward.files.errors import CorruptFile, LimitExceeded, UnsupportedFormat
from pixward.files.limits import Limits
from pixward.files.sanitize import Report, Sanitized, sanitize_bytes, sanitize_file

__all__ = [
    "CorruptFile",
    "LimitExceeded",
    "Limits",
    "Report",
    "Sanitized",
    "UnsupportedFormat",
    "sanitize_bytes",
    "sanitize_file",
]
