"""Bind the socket and run uvicorn until a signal has drained it."""

import asyncio
import ipaddress
import math
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from pixward.errors import PixwardError, validate_range
from pixward_lab.serving.settings import ServerSettings


def bind_socket(host: str, port: int, has_token: bool) -> socket.socket:
    """Bind, but do not listen yet. Without a token, `host` must resolve to a loopback address."""
    validate_range("--port", port, 0, 65_535)
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (has_token or ipaddress.ip_address(address[0]).is_loopback):
            raise PixwardError(
                f"--host {host} is not a loopback address, so the server needs a bearer token.\n"
                "Set PIXWARD_TOKEN, for example to the output of: openssl rand -hex 32"
            )
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise PixwardError(f"Cannot bind to --host {host!r} --port {port}: {error}") from error
    return listener


def run_server(app: FastAPI, listener: socket.socket, settings: ServerSettings) -> None:
    """Serve until SIGTERM or SIGINT, then finish the accepted requests and return."""
    protocol: Any = partial(_TimeoutProtocol, timeout=settings.timeout)
    # The longest that an accepted request can take: its upload, the queue, the guard and its download.
    drain_timeout = settings.timeout * (math.ceil(settings.capacity / settings.worker_count) + 3)
    config = uvicorn.Config(
        app,
        http=protocol,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=[("X-Content-Type-Options", "nosniff"), ("Cache-Control", "no-store")],
        timeout_keep_alive=math.ceil(settings.timeout),
        timeout_graceful_shutdown=math.ceil(drain_timeout),
    )
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again after the drain
        _Server(config).run([listener])


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for host, port, *_ in (listener.getsockname() for listener in sockets or []):
            print(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}", file=sys.stderr)


class _TimeoutProtocol(H11Protocol):
    """Closes a connection whose client stalls in its headers, or does not read its response.

    uvicorn has no timeout for either. The parser is h11, because httptools accepts headers of any size.
    """

    def __init__(self, *arguments: Any, timeout: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_timer()

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        assert self._timer is not None
        self._timer.cancel()
        super().connection_lost(exc)

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(self._timeout, self._abort_if_stalled, self.cycle)

    def _abort_if_stalled(self, previous_cycle: object) -> None:
        if self.cycle is previous_cycle or self.flow.write_paused:
            self.transport.abort()
