"""Bounds on the number of accepted requests and on the memory that their bodies occupy."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request

from pixward_lab.serving.errors import RequestError
from pixward_lab.serving.settings import ServerSettings


class AdmissionControl:
    """A request takes a queue slot only when its body is complete, so slow clients cannot fill the queue."""

    def __init__(self, settings: ServerSettings) -> None:
        self.request_count = 0
        self.buffered_bytes = 0
        self._settings = settings

    @asynccontextmanager
    async def admit_request(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the request's body, and hold its slot until the block ends."""
        self._validate_upload_size(int(request.headers.get("content-length", 0)))
        self._validate_capacity()
        body = await self._receive_body(request)
        self._validate_capacity()
        self.request_count += 1
        self.buffered_bytes += len(body)
        try:
            yield body
        finally:
            self.request_count -= 1
            self.buffered_bytes -= len(body)

    async def _receive_body(self, request: Request) -> bytes:
        chunks, byte_count = [], 0
        try:
            async with asyncio.timeout(self._settings.timeout):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    byte_count += len(chunk)
                    self.buffered_bytes += len(chunk)
                    self._validate_upload_size(byte_count)  # a chunked body has no Content-Length
                    if self.buffered_bytes > self._settings.capacity * self._settings.max_upload_bytes:
                        raise RequestError("queue_full", "The buffer for uploads is full. Retry later.")
        except TimeoutError:
            detail = f"The body did not arrive within the timeout of {self._settings.timeout:g} seconds."
            raise RequestError("upload_timeout", detail) from None
        finally:
            self.buffered_bytes -= byte_count
        return b"".join(chunks)

    def _validate_upload_size(self, byte_count: int) -> None:
        if byte_count > (limit := self._settings.max_upload_bytes):
            detail = f"The body has at least {byte_count:,} bytes, which exceeds the limit of {limit:,}."
            raise RequestError("limit_exceeded", detail)

    def _validate_capacity(self) -> None:
        if self.request_count >= self._settings.capacity:
            detail = f"The queue of {self._settings.queue_size} requests is full. Retry later."
            raise RequestError("queue_full", detail)
