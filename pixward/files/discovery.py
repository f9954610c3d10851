"""Expand the paths on a command line to input files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pixward.serialization.atomic import TEMPORARY_PREFIX

# What macOS and Windows add to directories, in lowercase.
_SYSTEM_FILE_NAMES = {".ds_store", "thumbs.db", "desktop.ini"}
_SYSTEM_FILE_PREFIXES = ("._", TEMPORARY_PREFIX)


@dataclass(frozen=True)
class InputFile:
    path: Path
    relative_path: Path  # to the directory that was searched
    error: str | None = None  # why the file must not be read


def find_files(path: Path, excluded_directory: Path | None = None) -> Iterator[InputFile]:
    """Yield `path` if it is not a directory, or else the files below it, sorted and without system files."""
    if not path.is_dir():
        yield InputFile(path, Path(path.name))
        return
    root, excluded_directory = path.resolve(), excluded_directory and excluded_directory.resolve()
    errors: list[OSError] = []
    for directory, subdirectories, names in path.walk(on_error=errors.append):
        subdirectories[:] = sorted(
            name for name in subdirectories if (directory / name).resolve() != excluded_directory
        )
        for file in (directory / name for name in sorted(names) if not _is_system_file(name)):
            if file.is_symlink() and not file.resolve().is_relative_to(root):
                yield InputFile(file, file.relative_to(path), f"Symbolic link points outside {path}.")
            elif not file.is_dir():  # The walk reaches a linked directory under its real name.
                yield InputFile(file, file.relative_to(path))
    for error in errors:
        yield InputFile(Path(error.filename), Path(), f"Directory cannot be read ({error.strerror}).")


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that a file name cannot send commands to the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _is_system_file(name: str) -> bool:
    return name.lower() in _SYSTEM_FILE_NAMES or name.startswith(_SYSTEM_FILE_PREFIXES)
