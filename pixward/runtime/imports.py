"""Import the code that a user names."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from pixward.errors import PixwardError


def import_file_or_module(source: str) -> ModuleType:
    """Import a module by name, or FILE.py under the name FILE."""
    name, path, is_file = source, Path(source).resolve(), source.endswith(".py")
    if is_file:
        if not path.is_file():
            raise PixwardError(f"File {source} does not exist.")
        name = path.stem
        sys.path.append(str(path.parent))
    try:
        module = importlib.import_module(name)
    except (ImportError, SyntaxError) as error:
        raise PixwardError(f"Cannot import {source}: {error}") from error
    if is_file and Path(module.__file__ or "").resolve() != path:
        raise PixwardError(f"Another module is already named {name}. Rename {source}.")
    return module
