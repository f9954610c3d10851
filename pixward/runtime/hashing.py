"""Content digests of tensors, modules, settings and code, and per-image seeds."""

import ast
import hashlib
import sys
from collections.abc import Iterator, Mapping
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, MethodType, ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from pixward.images.tensors import to_uint8

# These determine weights and examples. pixward_lab is omitted, so editing a study repeats no stage.
_FINGERPRINTED_PACKAGES = ("attacks", "datamodules", "lightning_modules", "pixward")
_MODULE_INTERNAL_ATTRIBUTES = vars(nn.Module()).keys() - {"training", "_parameters", "_buffers", "_modules"}


def compute_digest(*values: object) -> str:
    """Hash by content: tensors by their data, and modules and other objects by their code and attributes."""
    digest = hashlib.sha256()
    for chunk in _serialize_value(values, {}):
        digest.update(chunk)
    return digest.hexdigest()[:32]


def _serialize_value(value: object, visited: dict[int, tuple[int, object]]) -> Iterator[bytes | memoryview]:
    """`visited` holds each object's visit index and a reference to it, by id. It also cuts cycles."""
    yield f"<{type(value).__name__}>".encode()
    match value:
        case _ if id(value) in visited:
            yield f"{visited[id(value)][0]}".encode()
        case Tensor():
            yield f"{value.dtype}{tuple(value.shape)}".encode()
            yield (
                value.detach()
                .cpu()
                .to_dense()
                .flatten()
                .clone(memory_format=torch.contiguous_format)
                .view(torch.uint8)
                .numpy()
                .data
            )
        case bytes():
            yield value
        case np.ndarray():
            yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
        case _ if (members := _get_members(value)) is not None:
            if not isinstance(value, tuple):  # whether equal tuples are one object is up to the compiler
                visited[id(value)] = len(visited), value
            for member in members:
                yield from _serialize_value(member, visited)
        case _:
            yield repr(value).encode()
    yield b"</>"


def _get_members(value: object) -> list[object] | None:
    """What determines the behavior of `value`, or None if its repr does."""
    match value:
        case ModuleType():
            return [value.__name__]
        case torch.jit.ScriptModule():  # its attributes are opaque handles
            return [value.code, value.state_dict()]
        case list() | tuple():
            return [*value]
        case set() | frozenset():
            return [*sorted(value, key=repr)]
        case Mapping() if not isinstance(value, nn.Module):
            return [*value.items()]
        case type():
            return [value.__qualname__, *(compute_source_digest(base.__module__) for base in value.__mro__)]
        case FunctionType():
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            code = compute_source_digest(value.__module__), value.__qualname__, value.__code__.co_code
            return [code, value.__defaults__, closure]
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, value.args, value.keywords]
        case _ if attributes := getattr(value, "__dict__", None):
            return [
                type(value),
                *(item for item in attributes.items() if item[0] not in _MODULE_INTERNAL_ATTRIBUTES),
            ]
    return None


@cache
def compute_source_digest(module_name: str) -> str:
    """Digest of an imported module's source, or of its name if it has no Python source."""
    path = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
    return compute_digest(_dump_syntax_tree(path) if path.suffix == ".py" and path.is_file() else module_name)


@cache
def compute_code_digest() -> str:
    """Digest of all pixward code that can change weights or examples."""
    specs = map(find_spec, _FINGERPRINTED_PACKAGES)
    directories = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    return compute_digest(
        [_dump_syntax_tree(path) for directory in directories for path in sorted(directory.rglob("*.py"))]
    )


def _dump_syntax_tree(path: Path) -> str:
    """The code without comments, docstrings or formatting."""
    return ast.dump(ast.parse(path.read_bytes(), optimize=2))


def compute_image_seeds(images: Tensor, *salt: object) -> list[int]:
    """One seed for each image, independent of its batch, index and device."""
    prefix = repr(salt).encode()
    return [
        int.from_bytes(hashlib.blake2b(prefix + pixels.tobytes(), digest_size=8).digest()) >> 1
        for pixels in to_uint8(images.detach()).cpu().numpy()
    ]
