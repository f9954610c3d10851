"""`pixward serve`."""

import os
from typing import Annotated

from pixward.errors import PixwardError
from pixward_lab.commands.options import GUARD_OPTION, MODEL_OPTION, Option, Weights
from pixward_lab.serving.settings import ServerSettings
lazy from pixward_lab.guarding.classifiers import load_guard
lazy from pixward_lab.serving.application import create_application
lazy from pixward_lab.serving.server import bind_socket, run_server

_DEFAULTS = ServerSettings()


def serve(
    *,
    guard: Annotated[str | None, GUARD_OPTION] = None,
    model: Annotated[str | None, MODEL_OPTION] = None,
    weights: Weights = None,
    host: Annotated[str, Option(help="any address but loopback requires PIXWARD_TOKEN")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 selects a free port")] = 8000,
    workers: Annotated[int, Option(metavar="N", help="worker processes")] = _DEFAULTS.worker_count,
    queue_size: Annotated[
        int, Option(metavar="N", help="requests that can wait for a worker")
    ] = _DEFAULTS.queue_size,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="for an upload, and again for its processing")
    ] = _DEFAULTS.timeout,
    worker_memory: Annotated[
        int, Option(metavar="MIB", help="the limit for each worker")
    ] = _DEFAULTS.memory_limit_mib,
    max_upload: Annotated[int, Option(metavar="MIB", help="the largest body")] = _DEFAULTS.max_upload_mib,
    max_pixels: Annotated[int, Option(metavar="N", help="the largest frame")] = _DEFAULTS.max_pixels,
    memory_size: Annotated[
        int, Option(metavar="N", help="also flag near-duplicates of the last N flagged images")
    ] = 4096,
    return_scores: Annotated[
        bool, Option(help="add the score and threshold to /v1/detect; they guide an attacker")
    ] = False,
) -> None:
    """Serve sanitization and, with --guard, detection over HTTP.

    If PIXWARD_TOKEN is set, clients must send it as a bearer token.
    """
    if guard is None and (model or weights or return_scores):
        raise PixwardError("--model, --weights and --return-scores require --guard.")
    settings = ServerSettings(
        worker_count=workers,
        queue_size=queue_size,
        timeout=timeout,
        memory_limit_mib=worker_memory,
        max_upload_mib=max_upload,
        max_pixels=max_pixels,
        return_scores=return_scores,
        token=os.environ.pop("PIXWARD_TOKEN", "").strip(),  # removed, so that workers do not inherit it
    )
    with bind_socket(host, port, has_token=bool(settings.token)) as listener:
        loaded_guard = None if guard is None else load_guard(guard, model, weights, memory_size)
        run_server(create_application(settings, loaded_guard), listener, settings)
