"""The kind and format version that every stored file declares."""

from collections.abc import Mapping
from pathlib import Path

from pixward.errors import PixwardError

FORMAT_VERSION = 2
_READABLE_VERSIONS = {str(version) for version in range(1, FORMAT_VERSION + 1)}


class CorruptStoredFileError(PixwardError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is missing or corrupt ({cause}). Restore or regenerate it.")


def create_header(kind: str) -> dict[str, str]:
    return {"kind": kind, "format": str(FORMAT_VERSION)}


def validate_header(path: Path, header: Mapping[str, object], kind: str) -> None:
    if header.get("kind") != kind:
        raise PixwardError(f"{path} is of kind {header.get('kind')!r}, expected {kind!r}.")
    if str(header.get("format")) not in _READABLE_VERSIONS:
        raise PixwardError(
            f"{path} has format version {header.get('format')}, but this release reads versions up to "
            f"{FORMAT_VERSION}. Upgrade pixward."
        )
