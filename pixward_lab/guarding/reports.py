"""What the self-contained HTML reports share. Their templates extend report.html."""

import base64
import io
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from pixward.images.tensors import stretch_contrast, to_uint8
from pixward.serialization.atomic import write_atomically

_TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)


def render_template(name: str, /, **variables: Any) -> str:
    return _TEMPLATES.get_template(name).render(**variables)


def write_files(directories: Sequence[Path], texts_by_name: Mapping[str, str]) -> None:
    for directory, (name, text) in product(directories, texts_by_name.items()):
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_text(text)


def encode_figure(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    return _to_data_url(file)


def encode_example(original: Tensor, example: Tensor) -> dict[str, str]:
    """Return data URLs of two C × H × W images, and of their difference with its contrast stretched."""
    perturbation = stretch_contrast((example - original)[None])[0]
    urls = {}
    for kind, image in {"original": original, "example": example, "perturbation": perturbation}.items():
        to_pil_image(to_uint8(image)).save(file := io.BytesIO(), "PNG")
        urls[kind] = _to_data_url(file)
    return urls


def _to_data_url(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
