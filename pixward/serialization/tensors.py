"""safetensors files with a header and a checksum."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from pixward.serialization.atomic import write_atomically
from pixward.serialization.header import CorruptStoredFileError, create_header, validate_header

type Tensors = dict[str, Tensor]


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], **metadata: str) -> None:
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    header = create_header(kind) | {"checksum": _compute_checksum(copies)} | metadata
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(copies, header))


def read_tensors(path: Path, kind: str) -> Tensors:
    try:
        with safe_open(path, "pt") as file:
            validate_header(path, header := file.metadata() or {}, kind)
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (SafetensorError, OSError) as error:
        raise CorruptStoredFileError(path, error) from error
    if header.get("checksum") != _compute_checksum(tensors):
        raise CorruptStoredFileError(path, "checksum mismatch")
    return tensors


def _compute_checksum(tensors: Tensors) -> str:
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
