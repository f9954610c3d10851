"""Errors that the caller can fix, and the argument checks that raise them."""

__lazy_modules__ = ["difflib"]

import difflib
import math
from collections.abc import Iterable

_MAX_CAUSE_LENGTH = 200


class PixwardError(ValueError):
    """The message names the cause and the remedy."""


class Refused(PixwardError):  # noqa: N818
    """An input file was rejected. No output has been written for it."""


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean …?" for the closest candidate, or "" if none is close."""
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, candidates, n=1))


def summarize_error(error: BaseException) -> str:
    """Return the message of a library's exception as one short line, to quote as a cause."""
    return " ".join(str(error).split())[:_MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__


def require_type[T](value: object, expected_type: type[T], name: str) -> T:
    """Return `value`, or raise if it is not an instance of `expected_type`."""
    if not isinstance(value, expected_type):
        raise PixwardError(
            f"{name} must be a {expected_type.__name__}, got a {type(value).__name__}. "
            "Check which class or run the config names."
        )
    return value


def validate_range(
    name: str,
    value: float | None,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    *,
    exclusive: bool = False,
    hint: str = "",
) -> None:
    """Raise unless `value` is None, or finite and within the bounds. `hint` is appended to the message."""
    if value is None:
        return
    if math.isfinite(value) and (minimum < value < maximum if exclusive else minimum <= value <= maximum):
        return
    if maximum == math.inf:
        expected = f"{'greater than' if exclusive else 'at least'} {minimum:g}"
    else:
        expected = f"in ({minimum:g}, {maximum:g})" if exclusive else f"in [{minimum:g}, {maximum:g}]"
    raise PixwardError(f"{name} must be {expected}, got {value}. {hint}".strip())
