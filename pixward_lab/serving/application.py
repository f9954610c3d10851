"""The routes."""

__lazy_modules__ = ["pixward.detection.decodings", "pixward.guard"]

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response, params
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

import pixward
from pixward.detection.decodings import Decodings, list_decodings
from pixward.files import Limits, sanitize_bytes
from pixward.guard import FileVerdict, Guard
from pixward_lab.serving.admission import AdmissionControl
from pixward_lab.serving.batching import Batcher
from pixward_lab.serving.errors import STATUS_BY_CAUSE, RequestError
from pixward_lab.serving.metrics import MetricsMiddleware, ServerMetrics
from pixward_lab.serving.pool import WorkerPool
from pixward_lab.serving.responses import add_exception_handlers
from pixward_lab.serving.schemas import (
    IMAGE_RESPONSE,
    SANITIZE_PARAMETERS,
    UPLOAD_BODY,
    DetectResponse,
    HealthResponse,
    SanitizeOptions,
    describe_errors,
)
from pixward_lab.serving.settings import ServerSettings
from pixward_lab.serving.worker import Job, TaskFunctions

_SANITIZE_MODULES = ["pixward.files.sanitize", "pixward.files.frames"]
_SCORE_KEYS = {"score", "threshold", "decoding"}  # `decoding` reveals which of two frames scores higher


class Endpoints:
    """The handlers, and the state that they share."""

    def __init__(self, settings: ServerSettings, guard: Guard | None) -> None:
        self._settings, self._guard = settings, guard
        limits = Limits(file_bytes=settings.max_upload_bytes, pixels=settings.max_pixels)
        tasks: TaskFunctions = {"sanitize": partial(sanitize_bytes, limits=limits)}
        preload = _SANITIZE_MODULES
        if guard:
            tasks = {
                **tasks,
                "detect": partial(list_decodings, preprocessor=guard.preprocessor, limits=limits),
            }
            preload = [*preload, list_decodings.__module__]
        self._pool = WorkerPool(tasks, settings, preload)
        self._admission = AdmissionControl(settings)
        self._batcher = Batcher(self._detect_batch)
        self.metrics = ServerMetrics(self._admission, self._pool)

    @asynccontextmanager
    async def run_workers(self, _: FastAPI) -> AsyncIterator[None]:
        async with self._pool, asyncio.TaskGroup() as group:
            batching = group.create_task(self._batcher.run_forever())
            yield
            batching.cancel()

    async def sanitize(self, request: Request) -> Response:
        """Return a new file with the same image, and without its hidden payloads and metadata."""
        options = SanitizeOptions.parse_query(request.query_params)
        async with self._admission.admit_request(request) as body:
            result = await self._run_task("sanitize", request, body, options.model_dump())
        headers = {"Pixward-Report": json.dumps(asdict(result.report))}  # escapes control characters
        return Response(result.data, media_type=result.media_type, headers=headers)

    async def detect(self, request: Request) -> dict[str, Any]:
        """Classify the image, and report whether it looks adversarial."""
        async with self._admission.admit_request(request) as body:
            decodings = await self._run_task("detect", request, body, {})
            try:
                verdict = await asyncio.wait_for(self._batcher.submit(decodings), self._settings.timeout)
            except TimeoutError:
                detail = f"The guard exceeded the timeout of {self._settings.timeout:g} seconds."
                raise RequestError("timeout", detail) from None
        self.metrics.flagged.inc(verdict.adversarial)
        result = {"status": "ok", "reason": None} | asdict(verdict)
        return {key: result[key] for key in result if self._settings.return_scores or key not in _SCORE_KEYS}

    async def get_health(self) -> HealthResponse:
        """Succeeds while the server accepts requests. It needs no token."""
        return HealthResponse(version=pixward.__version__, has_guard=self._guard is not None)

    async def get_metrics(self) -> Response:
        """Metrics in Prometheus's text format."""
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _run_task(self, task_name: str, request: Request, body: bytes, options: dict[str, Any]) -> Any:
        job = Job(task_name, body, request.headers.get("content-type", ""), options)
        return await self._pool.run_job(job, request.is_disconnected)

    def _detect_batch(self, files: Sequence[Decodings]) -> list[FileVerdict]:
        assert self._guard is not None
        self.metrics.batch_sizes.observe(len(files))
        return self._guard.detect_batch(files)


def create_application(settings: ServerSettings, guard: Guard | None = None) -> FastAPI:
    """Without `guard` there is no route /v1/detect."""
    endpoints = Endpoints(settings, guard)
    app = FastAPI(
        title="pixward",
        version=pixward.__version__,
        lifespan=endpoints.run_workers,
        docs_url=None,  # these two pages load scripts from a third party
        redoc_url=None,
        redirect_slashes=False,  # a redirect would echo the Host header
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(MetricsMiddleware, metrics=endpoints.metrics)
    add_exception_handlers(app)

    authentication = [_require_token(settings.token)] if settings.token else []
    errors = describe_errors(*STATUS_BY_CAUSE)
    app.post(
        "/v1/sanitize",
        dependencies=authentication,
        openapi_extra=UPLOAD_BODY | SANITIZE_PARAMETERS,
        response_class=Response,
        responses={200: IMAGE_RESPONSE} | errors,
    )(endpoints.sanitize)
    if guard:
        app.post(
            "/v1/detect",
            dependencies=authentication,
            openapi_extra=UPLOAD_BODY,
            response_model=DetectResponse,
            response_model_exclude_unset=True,
            responses=errors,
        )(endpoints.detect)
    app.get("/health")(endpoints.get_health)
    app.get(
        "/metrics",
        response_class=PlainTextResponse,
        dependencies=authentication,
        responses={401: {"description": "unauthorized", "content": {"application/json": {}}}},
    )(endpoints.get_metrics)
    return app


def _require_token(token: str) -> params.Depends:
    bearer = HTTPBearer(auto_error=False)

    async def verify_token(
        credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)],
    ) -> None:
        if not (credentials and secrets.compare_digest(credentials.credentials.encode(), token.encode())):
            raise RequestError("unauthorized", "Send the server's token as 'Authorization: Bearer TOKEN'.")

    return params.Depends(verify_token)
