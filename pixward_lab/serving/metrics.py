"""Prometheus metrics."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pixward_lab.serving.admission import AdmissionControl
from pixward_lab.serving.pool import WorkerPool

_DURATION_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class ServerMetrics(Collector):
    def __init__(self, admission: AdmissionControl, pool: WorkerPool) -> None:
        self._admission, self._pool = admission, pool
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.requests = Counter("pixward_requests", "Requests", ["route", "status"], registry=registry)
        self.durations = Histogram(
            "pixward_request_duration_seconds",
            "Time from the request's headers to the response",
            ["route"],
            registry=registry,
            buckets=_DURATION_BUCKETS,
        )
        self.flagged = Counter("pixward_flagged_images", "Images that the guard flagged", registry=registry)
        self.batch_sizes = Histogram(
            "pixward_batch_size",
            "Files per call of the guard",
            registry=registry,
            buckets=(1, 2, 4, 8, 16, 32),
        )

    def collect(self) -> Iterator[Metric]:
        admission = self._admission
        yield GaugeMetricFamily("pixward_active_requests", "Queued or in progress", admission.request_count)
        yield GaugeMetricFamily(
            "pixward_buffered_bytes", "Request bodies in memory", admission.buffered_bytes
        )
        yield CounterMetricFamily("pixward_worker_restarts", "Replaced workers", self._pool.restart_count)


class MetricsMiddleware:
    """Counts and times requests. Labels come from the route table, never from the client's text."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, record_status)
        finally:
            route = scope["route"].path if "route" in scope else "other"
            self._metrics.requests.labels(route, status).inc()
            self._metrics.durations.labels(route).observe(time.perf_counter() - start)
