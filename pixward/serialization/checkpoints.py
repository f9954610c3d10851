"""Lightning checkpoints with a header under the key "pixward"."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from pixward.serialization.atomic import write_atomically
from pixward.serialization.header import CorruptStoredFileError, create_header, validate_header
from pixward.serialization.migrations import migrate_specs, migrate_state_dict

_KIND = "checkpoint"


def write_checkpoint(path: Path, checkpoint: dict[str, Any], **metadata: Any) -> None:
    # Through memory, because torch.save reports a full disk as a RuntimeError without the cause.
    torch.save(checkpoint | {"pixward": create_header(_KIND) | metadata}, buffer := io.BytesIO())
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU. It may hold only tensors and plain values."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not verify the checksums
                raise ValueError("checksum mismatch")
        checkpoint = dict(torch.load(path, "cpu", weights_only=True))
        header = dict(checkpoint.get("pixward", {}))
    except Exception as error:  # unpickling can raise any exception type
        names_code = "Unsupported global" in str(error)
        raise CorruptStoredFileError(
            path, "it names code, which is never run" if names_code else error
        ) from error
    validate_header(path, header, _KIND)
    return checkpoint | {
        "pixward": migrate_specs(header),
        "state_dict": migrate_state_dict(checkpoint["state_dict"]),
    }
