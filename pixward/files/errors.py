"""The causes of a refusal that a server reports with different status codes."""

from collections.abc import Iterator
from contextlib import contextmanager

from pixward.errors import Refused, summarize_error


class UnsupportedFormat(Refused):
    """The file is not an image, or uses a format or feature that pixward does not decode."""


class LimitExceeded(Refused):
    """The file exceeds one of the `Limits`."""


class CorruptFile(Refused):
    """Pixel data is missing or cannot be decoded."""


@contextmanager
def refuse_on_error(message: str, error_type: type[Refused] = Refused) -> Iterator[None]:
    """Raise any error as a refusal, because codecs raise every kind. The cause replaces `{}` in `message`."""
    try:
        yield
    except Refused:
        raise
    except MemoryError as error:
        raise LimitExceeded("File needs more memory than is available.") from error
    except Exception as error:
        raise error_type(message.format(summarize_error(error))) from error
