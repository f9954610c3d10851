"""Write outputs without replacing an input, another output or, by default, any existing file."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pixward.errors import PixwardError, Refused
from pixward.serialization.atomic import require_writable_directory, write_atomically

type _FileId = tuple[int, int]


class DestinationWriter:
    """Files are compared by device and inode, so the file system decides which names are equal."""

    def __init__(self, directory: Path, inputs: Iterable[Path], overwrite: bool) -> None:
        if directory.exists() and not directory.is_dir():
            raise PixwardError(f"--out must be a directory, but {directory} is a file.")
        require_writable_directory(directory)
        self.directory, self.overwrite = directory, overwrite
        root = directory.resolve()
        self._is_inside_directory = cache(lambda parent: parent.resolve().is_relative_to(root))
        self._inputs = set(map(_get_file_id, inputs))
        self._sources: dict[_FileId | None, Path] = {}  # the input of each output written so far

    def check_path(self, relative_path: Path) -> None:
        destination = self.directory / relative_path
        # A link with the file's own name is just replaced.
        if not self._is_inside_directory(destination.parent):
            raise Refused(
                f"Output {destination} is behind a symbolic link that points outside {self.directory}."
            )
        if (file_id := _get_file_id(destination)) is None:
            return
        if file_id in self._inputs:
            raise Refused(f"Output {destination} would overwrite an input. Pass another directory to --out.")
        if file_id in self._sources:
            raise Refused(
                f"Output {destination} is already the output of {self._sources[file_id]}. "
                "Sanitize the two files into different directories."
            )
        if not self.overwrite:
            raise Refused(f"Output {destination} exists. Pass --overwrite to replace it.")

    def write_file(self, relative_path: Path, data: bytes, source: Path) -> Path:
        self.check_path(relative_path)
        with write_atomically(destination := self.directory / relative_path) as temporary_path:
            temporary_path.write_bytes(data)
        self._sources[_get_file_id(destination)] = source
        return destination


def _get_file_id(path: Path) -> _FileId | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
