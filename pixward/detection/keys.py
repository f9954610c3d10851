"""The secret key from which a guard derives each image's views."""

import secrets
from pathlib import Path

from pixward.errors import PixwardError
from pixward.serialization.atomic import write_atomically

KEY_FILE = "secret.key"
_KEY_BYTE_COUNT = 32
_MIN_KEY_BYTE_COUNT = 16


def generate_key() -> bytes:
    return secrets.token_hex(_KEY_BYTE_COUNT).encode()


def validate_key(key: bytes, name: str = "key") -> bytes:
    if not isinstance(key, bytes) or len(key) < _MIN_KEY_BYTE_COUNT:
        actual = f"{len(key)} bytes" if isinstance(key, bytes) else f"a {type(key).__name__}"
        raise PixwardError(f"{name} must be at least {_MIN_KEY_BYTE_COUNT} secret bytes, got {actual}.")
    return key


def read_key(directory: Path) -> bytes | None:
    """The key that `directory` holds, if any."""
    path = directory / KEY_FILE
    try:
        return validate_key(path.read_bytes().strip(), str(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise PixwardError(
            f"Cannot read the guard's key {path} ({error.strerror}). Grant access to it, or delete it."
        ) from error


def write_key(directory: Path, key: bytes) -> None:
    """Write the key file, readable only by its owner."""
    with write_atomically(directory / KEY_FILE) as temporary_path:
        temporary_path.touch(0o600)
        temporary_path.write_bytes(key + b"\n")
