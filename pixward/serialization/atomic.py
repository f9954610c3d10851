"""Atomic writes, and checks on output directories."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pixward.errors import PixwardError

TEMPORARY_PREFIX = ".pixward-"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(TEMPORARY_PREFIX + secrets.token_hex(8))
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and str(error.filename or temporary_path) == str(temporary_path):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def require_writable_directory(directory: Path) -> None:
    """Raise unless files can be created in `directory`, which need not exist yet."""
    nearest_existing = next(path for path in [directory, *directory.absolute().parents] if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest_existing).close()
    except OSError as error:
        raise PixwardError(
            f"Cannot write in {directory} ({error.strerror}). Use another directory."
        ) from error


def require_empty_directory(directory: Path) -> None:
    """Raise unless `directory` is writable, and either absent or empty apart from temporary files."""
    if directory.is_file() or any(not path.name.startswith(TEMPORARY_PREFIX) for path in directory.glob("*")):
        raise PixwardError(f"{directory} is not empty. Name a new or empty directory.")
    require_writable_directory(directory)
