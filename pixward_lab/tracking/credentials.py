"""Keep the credentials of a tracking URI out of messages."""

import re

_CREDENTIALS = re.compile(
    r"(?<=://)(?!/)\S+(?=@)|(?:(?<=password=)|(?<=pwd=)|(?<=token=))[^\s&;]+", re.IGNORECASE
)


def redact_credentials(text: str) -> str:
    """Mask the user information and the secret query parameters of every URI in `text`."""
    return _CREDENTIALS.sub("***", text)
