"""Limits on the resources that an untrusted file may use."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from pixward.errors import PixwardError
from pixward.files.errors import LimitExceeded

MAX_SIDE = 1_000_000  # libpng and Chromium have the same limit
_MAX_BLOCKS = 250_000  # 1 GiB in the usual PNG chunks of 8 KiB needs 131,072
_MIN_COUNTED_SIDE = 16  # codecs pad a thinner frame to whole blocks


@dataclass(frozen=True)
class Limits:
    """All limits are checked from the headers, before any pixel is decoded.

    Attributes:
        file_bytes: The size of the file.
        pixels: The pixels decoded for one frame, including those of tiles and layers outside the canvas.
        total_pixels: The sum of `pixels` over all frames. A side below 16 pixels counts as 16.
        frames: The number of frames or pages.
    """

    file_bytes: int = 2**30
    pixels: int = 175_000_000  # Pillow's own limit is 179 million
    total_pixels: int = 500_000_000
    frames: int = 2000

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not isinstance(value, int | float) or not value >= 1:
                raise PixwardError(f"Limits.{name} must be a number of at least 1, got {value!r}.")

    def check_file_size(self, byte_count: int) -> None:
        if byte_count > self.file_bytes:
            raise LimitExceeded(
                f"File has at least {byte_count:,} bytes, "
                f"which exceeds Limits.file_bytes={self.file_bytes:,}."
            )


DEFAULT_LIMITS = Limits()


def limit_block_count(name: str) -> Iterator[int]:
    """Drive a parser's loop over chunks, segments or boxes, and refuse a file that has too many."""
    yield from range(_MAX_BLOCKS)
    raise LimitExceeded(f"File has more {name} than the limit of {_MAX_BLOCKS:,}.")


@dataclass
class FrameCounter:
    """Enforces the limits on one file's frames while its headers are parsed."""

    limits: Limits
    frame_count: int = 0
    pixel_count: int = 0

    def add_frame(self, *sizes: tuple[int, int]) -> None:
        """Count one frame by the largest of `sizes`, the buffers that decoding it fills."""
        limits = self.limits
        for width, height in sizes:
            if width * height > limits.pixels:
                raise LimitExceeded(
                    f"Frame has {width * height:,} pixels, which exceeds Limits.pixels={limits.pixels:,}."
                )
            if max(width, height) > MAX_SIDE:
                raise LimitExceeded(
                    f"Frame is {width:,} × {height:,} pixels, "
                    f"which exceeds the limit of {MAX_SIDE:,} per side."
                )
        self.frame_count += 1
        self.pixel_count += max(max(w, _MIN_COUNTED_SIDE) * max(h, _MIN_COUNTED_SIDE) for w, h in sizes)
        if self.frame_count > limits.frames:
            raise LimitExceeded(
                f"File has at least {self.frame_count:,} frames, "
                f"which exceeds Limits.frames={limits.frames:,}."
            )
        if self.pixel_count > limits.total_pixels:
            raise LimitExceeded(
                f"File has at least {self.pixel_count:,} total pixels, "
                f"which exceeds Limits.total_pixels={limits.total_pixels:,}."
            )
