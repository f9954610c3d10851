"""The errors that a client can receive."""

from typing import Literal

type Cause = Literal[
    "unauthorized",
    "upload_timeout",
    "limit_exceeded",
    "unsupported_format",
    "invalid_request",
    "corrupt_file",
    "refused",
    "worker_crashed",
    "queue_full",
    "internal_error",
    "timeout",
]

STATUS_BY_CAUSE: dict[Cause, int] = {
    "unauthorized": 401,
    "upload_timeout": 408,
    "limit_exceeded": 413,
    "unsupported_format": 415,
    "invalid_request": 422,
    "corrupt_file": 422,
    "refused": 422,
    "worker_crashed": 422,
    "queue_full": 429,
    "internal_error": 500,
    "timeout": 504,
}


class RequestError(Exception):
    """Ends one request with an error response."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause, self.detail = cause, detail
