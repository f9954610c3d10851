"""Reduce the errors of parsing and instantiating a config to one or two lines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from jsonargparse import ArgumentError
from lightning.fabric.utilities.exceptions import MisconfigurationException

from pixward.errors import PixwardError

_BOILERPLATE = re.compile(
    r"Problem with given class_path|Does not validate|Subtypes:|Errors:|Given value|.*NoneType"
)


@contextmanager
def translate_config_errors() -> Iterator[None]:
    try:
        yield
    except ArgumentError as error:
        raise PixwardError(
            f"{_summarize_parser_error(error)}\n--print_config shows every setting."
        ) from error
    except (MisconfigurationException, TypeError, ValueError) as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(
            cause, PixwardError
        ):  # jsonargparse wraps constructor errors
            cause = cause.__cause__
        raise PixwardError(cause or f"Cannot build the config: {_summarize_parser_error(error)}") from error


def _summarize_parser_error(error: Exception) -> str:
    """jsonargparse adds a line for each nesting level and each candidate type. Keep the key and causes."""
    lines = dict.fromkeys(line.strip(" -") for line in str(error).splitlines())
    return " ".join(line for line in lines if line and not _BOILERPLATE.match(line))[:400]
