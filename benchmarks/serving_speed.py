"""`pixward serve` over loopback, beside the same work without HTTP. The client shares the server's cores."""

import http.client
import io
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import psutil
import torch
from PIL import Image, ImageOps
from timing import Row, format_median, time_interleaved
from workloads import BenchmarkOptions, load_photos, write_mosaic

from pixward import Guard, load_classifier, sanitize_bytes
from pixward.runtime.cpu import get_cpu_count
from pixward.serialization.networks import StoredNetwork
from pixward.serialization.registry import build_builtin_network
from pixward_lab.guarding.calibration_fit import create_detector_spec

_SANITIZE_CASES = {
    "Thumbnail, 256 × 192": ((256, 192), 60),
    "Photo, 12 MP": ((4000, 3000), 2),
}  # files per worker
_DETECT_CLIENT_COUNT, _DETECT_FILE_COUNT, _GUARD_BATCH_SIZE = 16, 32, 16


@contextmanager
def _start_server(*options: str) -> Iterator[tuple[psutil.Process, int]]:
    command = [sys.executable, "-m", "cli", "serve", "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Listening"))
            yield psutil.Process(process.pid), int(line.rpartition(":")[2])
        finally:
            process.terminate()


def _post_files(port: int, path: str, client_count: int, files: Sequence[bytes]) -> list[float]:
    """Each client sends its shard of `files` over one connection. Returns the latencies."""

    def run_client(index: int) -> list[float]:
        connection, latencies = http.client.HTTPConnection("127.0.0.1", port), []
        for file in files[index::client_count]:
            start_time = time.perf_counter()
            connection.request("POST", path, file)
            response = connection.getresponse()
            body = response.read()
            assert response.status == 200, body
            latencies.append(time.perf_counter() - start_time)
        connection.close()
        return latencies

    with ThreadPoolExecutor(client_count) as executor:
        return [
            latency for latencies in executor.map(run_client, range(client_count)) for latency in latencies
        ]


def _get_cpu_seconds(process: psutil.Process) -> float:
    return sum(sum(member.cpu_times()[:2]) for member in [process, *process.children(recursive=True)])


def _compare_throughput(
    server: psutil.Process,
    post_files: Callable[[Sequence[bytes]], list[float]],
    run_bare: Callable[[Sequence[bytes]], float],
    files: Sequence[bytes],
    rounds: int,
) -> Row:
    """`run_bare` returns its CPU seconds."""
    latencies: list[float] = []

    def run_server(files: Sequence[bytes]) -> float:
        start_seconds = _get_cpu_seconds(server)
        latencies.extend(post_files(files))
        return _get_cpu_seconds(server) - start_seconds

    functions = {"server": run_server, "bare": run_bare}
    time_interleaved(functions, [files[: get_cpu_count()]])  # warm-up
    latencies.clear()
    served, bare = time_interleaved(functions, [files] * rounds).values()
    p50, p99 = 1000 * np.percentile(latencies, [50, 99])
    return {
        "Requests": len(latencies),
        "Requests/s": format_median([len(files) / seconds for seconds in served.seconds]),
        "Throughput over bare": bare.format_ratio(served),
        "The same per CPU second": format_median(np.divide(bare.results, served.results).tolist()),
        "p50, ms": f"{p50:.0f}",
        "p99, ms": f"{p99:.0f}",
    }


def _sanitize_files(files: Sequence[bytes]) -> float:
    start_seconds = time.process_time()
    for file in files:
        sanitize_bytes(file)
    return time.process_time() - start_seconds


def measure_sanitize_route(options: BenchmarkOptions) -> Iterator[Row]:
    """One client for each worker, against as many processes that call `sanitize_bytes` in a loop."""
    worker_count = get_cpu_count()
    executor = ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), cv2.setNumThreads, (1,))

    def run_bare(files: Sequence[bytes]) -> float:
        return sum(
            executor.map(_sanitize_files, [files[index::worker_count] for index in range(worker_count)])
        )

    with executor, _start_server() as (server, port):
        post_files = partial(_post_files, port, "/v1/sanitize", worker_count)
        for name, (size, count) in _SANITIZE_CASES.items():
            files = [Path(write_mosaic(options, *size, "upload.jpg")).read_bytes()] * (count * worker_count)
            yield {"File": name} | _compare_throughput(server, post_files, run_bare, files, options.rounds)


def measure_detect_route(options: BenchmarkOptions) -> Iterator[Row]:
    """Against `Guard` on batches that are already decoded. The detector is untrained, which costs no time."""
    classifier = load_classifier("timm:resnet18.a1_in1k")
    detector = build_builtin_network(create_detector_spec("flips", classifier.module, classifier.image_shape))
    spec = create_detector_spec("flips", classifier.spec, classifier.image_shape)
    StoredNetwork(Path("resnet18-guard"), spec, {}, classifier.preprocessing).write(detector.state_dict())
    guard, files = Guard.load("resnet18-guard"), []
    for photo in load_photos(options.photos, _DETECT_FILE_COUNT):
        ImageOps.fit(photo, (500, 375)).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    images = torch.stack([guard.preprocess(Image.open(io.BytesIO(file))) for file in files])

    def run_bare(files: Sequence[bytes]) -> float:
        start_seconds = time.process_time()
        for batch in images[: len(files)].split(_GUARD_BATCH_SIZE):
            guard(batch)
        return time.process_time() - start_seconds

    with _start_server("--guard", "resnet18-guard") as (server, port):
        post_files = partial(_post_files, port, "/v1/detect", _DETECT_CLIENT_COUNT)
        yield {"File": "ResNet-18, 500 × 375"} | _compare_throughput(
            server, post_files, run_bare, files, options.rounds
        )
