"""The location, download errors and integrity checks of data sets."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

from platformdirs import user_cache_path
from torchvision.datasets.utils import check_md5

from pixward.errors import PixwardError, summarize_error

_SOCKET_TIMEOUT_SECONDS = 60  # torchvision sets none


class CorruptDatasetError(PixwardError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is corrupt. Delete it, and the next run downloads it again.")


def get_data_root() -> Path:
    return Path(os.environ.get("PIXWARD_DATA") or user_cache_path("pixward")).expanduser()


@contextmanager
def translate_download_errors(dataset_name: str, directory: Path) -> Iterator[None]:
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(previous_timeout or _SOCKET_TIMEOUT_SECONDS)
    try:
        yield
    except (OSError, HTTPException, RuntimeError) as error:  # RuntimeError: checksum mismatch
        raise PixwardError(
            f"Could not download {dataset_name} ({summarize_error(error)}).\n"
            f"Check the network, or put its files in {directory}. The */digits configs need no download."
        ) from error
    finally:
        socket.setdefaulttimeout(previous_timeout)


def verify_checksum(path: Path, official_size: int, md5: str) -> None:
    """Verify a file of the official size. A file of another size is taken to be the user's own data."""
    if path.stat().st_size == official_size and not check_md5(path, md5):
        raise CorruptDatasetError(path)
