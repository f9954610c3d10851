"""What a decoder returns. Nothing else passes from the input file to the output file."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from PIL import Image

type Resolution = tuple[int, int]  # horizontal and vertical dots per inch


@dataclass
class Frame:
    image: Image.Image  # upright 8-bit sRGB, in mode 1, L, LA, P, RGB or RGBA
    resolution: Resolution | None = None


@dataclass
class Source:
    """A file whose headers are parsed and within the limits. Iterating `frames` decodes the pixels."""

    format: str
    frames: Iterator[Frame]
    dropped: set[str]  # the names of everything else in the file; complete once `frames` is exhausted
    frame_count: int = 1
    durations: list[float] = field(default_factory=list)  # in milliseconds, as stored; empty for pages
    play_count: int = 0  # 0 is infinite
    is_lossless: bool = True
    is_opaque: bool = False  # True if the headers rule out transparency in every frame
    jpeg_quality: int | None = None
    has_subsampled_chroma: bool = False

    @property
    def is_animated(self) -> bool:
        return len(self.durations) > 1
