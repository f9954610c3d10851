"""Composite the stored frames of a GIF, APNG or WebP animation as browsers do."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from PIL import Image


class Disposal(Enum):
    """What happens to a layer's region before the next layer is drawn."""

    KEEP = auto()
    CLEAR = auto()  # to transparent: browsers ignore the file's background color
    RESTORE = auto()


@dataclass(frozen=True)
class Layer:
    """One stored frame, which may cover only part of the canvas."""

    decode: Callable[[], Image.Image]
    offset: tuple[int, int]
    size: tuple[int, int]
    duration: float = 0  # milliseconds
    disposal: Disposal = Disposal.KEEP
    is_blended: bool = False

    @property
    def box(self) -> tuple[int, int, int, int]:
        return *self.offset, self.offset[0] + self.size[0], self.offset[1] + self.size[1]

    def fits_within(self, size: tuple[int, int]) -> bool:
        return min(self.size) > 0 and self.box[2] <= size[0] and self.box[3] <= size[1]


def composite_layers(size: tuple[int, int], layers: Iterable[Layer]) -> Iterator[Image.Image]:
    """Yield each displayed frame, in mode RGB if it is opaque and RGBA otherwise."""
    canvas = Image.new("RGBA", size)
    for layer in layers:
        previous = canvas.crop(layer.box) if layer.disposal is Disposal.RESTORE else None
        image = layer.decode()
        if layer.is_blended and image.has_transparency_data:
            canvas.alpha_composite(image.convert("RGBA"), layer.offset)
        else:
            canvas.paste(image, layer.offset)
        del image
        yield canvas.convert("RGB" if canvas.getchannel("A").getextrema()[0] == 255 else "RGBA")
        if layer.disposal is not Disposal.KEEP:
            canvas.paste(previous or 0, layer.box)


def decode_layers(size: tuple[int, int], layers: list[Layer]) -> Iterator[Image.Image]:
    """Like `composite_layers`, but a single layer that fills the canvas keeps its mode and needs no copy."""
    if len(layers) == 1 and layers[0].box == (0, 0, *size):
        yield layers[0].decode()
    else:
        yield from composite_layers(size, layers)
