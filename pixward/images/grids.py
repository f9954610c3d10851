"""Render labeled batches of images as one grid."""

from collections.abc import Mapping
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from pixward.images.tensors import to_uint8

_IMAGE_SIZE, _PADDING, _LABEL_WIDTH = 64, 4, 190  # pixels
_CELL_SIZE = _IMAGE_SIZE + 2 * _PADDING


def save_image_grid(
    path: Path, rows: Mapping[str, Tensor], highlight_masks: Mapping[str, Tensor] | None = None
) -> None:
    """Draw each batch as a row beside its label. `highlight_masks` selects images for a red border."""
    width = _LABEL_WIDTH + _CELL_SIZE * max(map(len, rows.values()))
    grid = Image.new("RGB", (width, _CELL_SIZE * len(rows)), "white")
    draw, font = ImageDraw.Draw(grid), ImageFont.load_default(15)
    for row_index, (label, images) in enumerate(rows.items()):
        top = _CELL_SIZE * row_index
        draw.text((_LABEL_WIDTH - 8, top + _CELL_SIZE // 2), label, "black", font, anchor="rm")
        for column_index, image in enumerate(images.cpu()):
            left = _LABEL_WIDTH + _CELL_SIZE * column_index
            if highlight_masks and label in highlight_masks and highlight_masks[label][column_index]:
                draw.rectangle((left, top, left + _CELL_SIZE - 1, top + _CELL_SIZE - 1), "red")
            pixels = to_uint8(image if len(image) == 3 else image[:1].expand(3, -1, -1))
            cell = Image.fromarray(pixels.permute(1, 2, 0).numpy())
            cell = cell.resize((_IMAGE_SIZE, _IMAGE_SIZE), Image.Resampling.NEAREST)
            grid.paste(cell, (left + _PADDING, top + _PADDING))
    path.parent.mkdir(parents=True, exist_ok=True)
    grid.save(path)
