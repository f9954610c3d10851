"""`pixward serve`, as a real process on loopback."""

import asyncio
import http.client
import io
import json
import os
import runpy
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from support import REPOSITORY
from support.images import PHOTO
from support.server import is_listening, start_server, wait_until
from support.soak import Soak
from torchvision.transforms.functional import to_pil_image

from pixward import Guard

PAYLOAD = b"hidden-payload-0123456789"
SOAK_ROUND_SIZE = 200


def encode_png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def get_error(response):
    return response.status_code, response.json()["error"]


PHOTO_FILE = encode_png(PHOTO) + PAYLOAD


@pytest.fixture(scope="module")
def server():
    with start_server("--guard mnist --workers 2 --max-upload 1 --max-pixels 100000", "secret") as running:
        yield running
        assert "Traceback" not in running.log_file.read_text()


@pytest.fixture(scope="module")
def labeled_files(digits):
    images = digits[0][:16]
    labels = Guard.load("mnist")(images).labels.tolist()
    return [(encode_png(to_pil_image(image)), label) for image, label in zip(images, labels, strict=True)]


@pytest.fixture(scope="module")
def api_schema(server):
    return schemathesis.openapi.from_url(f"{server.url}/openapi.json")


@pytest.mark.parametrize("upload", [{"data": PHOTO_FILE}, {"files": {"any": ('"\r\n.png', PHOTO_FILE)}}])
def test_sanitize_accepts_raw_and_multipart_bodies(server, upload):
    response = server.post("/v1/sanitize", **upload)
    assert (response.status_code, response.headers["Content-Type"]) == (200, "image/png")
    result = Image.open(io.BytesIO(response.content))
    assert result.size == PHOTO.size == tuple(json.loads(response.headers["Pixward-Report"])["size"])
    assert result.tobytes() != PHOTO.tobytes()
    assert PAYLOAD not in response.content


def test_sanitize_applies_query_options(server):
    low, high = (
        server.post(
            f"/v1/sanitize?strength=light&format=JPG&max_size=96&quality={quality}", PHOTO_FILE
        ).content
        for quality in (20, 95)
    )
    result = Image.open(io.BytesIO(low))
    assert (result.format, result.size) == ("JPEG", (96, 64))
    assert len(low) < len(high) / 2


@pytest.mark.parametrize(
    ("query", "upload", "expected"),
    [
        ("", {"data": b"<svg>" + PAYLOAD}, (415, "unsupported_format")),
        ("", {"data": PHOTO_FILE[:5000]}, (422, "corrupt_file")),
        ("", {"data": encode_png(Image.new("L", (400, 400)))}, (413, "limit_exceeded")),
        ("", {"data": iter([bytes(2**19)] * 3)}, (413, "limit_exceeded")),
        ("", {"files": {"a": PHOTO_FILE, "b": PHOTO_FILE}}, (422, "invalid_request")),
        (
            "",
            {"data": PHOTO_FILE, "headers": {"Content-Type": "multipart/form-data"}},
            (422, "invalid_request"),
        ),
        ("strenght=strong", {"data": PHOTO_FILE}, (422, "invalid_request")),
        ("format=a%0d%0aX-Injected:1", {"data": PHOTO_FILE}, (422, "invalid_request")),
        ("", {"data": PHOTO_FILE, "headers": {"Authorization": None}}, (401, "unauthorized")),
        ("", {"data": PHOTO_FILE, "headers": {"Authorization": "Bearer sécret"}}, (401, "unauthorized")),
    ],
)
def test_invalid_request_gets_json_error(server, query, upload, expected):
    response = server.post(f"/v1/sanitize?{query}", **upload)
    assert get_error(response) == expected
    assert "X-Injected" not in response.headers
    assert PAYLOAD not in response.content + server.log_file.read_bytes()


def test_oversized_upload_is_rejected_before_its_body_is_sent(server):
    with server.connect() as connection:
        connection.sendall(server.format_request_head("/v1/sanitize", 2**20 + 1))
        assert read_response(connection)[0] == 413


def test_only_health_and_openapi_need_no_token(server):
    paths = "/health", "/openapi.json", "/metrics"
    assert [requests.get(server.url + path).status_code for path in paths] == [200, 200, 401]
    assert requests.post(f"{server.url}/v1/detect", PHOTO_FILE).status_code == 401


def test_detect_returns_own_label_and_no_score(server, labeled_files):
    files, labels = zip(*labeled_files, strict=True)
    with ThreadPoolExecutor(len(files)) as executor:
        results = list(executor.map(lambda file: server.post("/v1/detect", file).json(), files))
    assert tuple(result["label"] for result in results) == labels
    assert sum(result["adversarial"] for result in results) <= 5
    assert not {"score", "threshold"} & results[0].keys()
    assert server.get_metric("pixward_requests_total", route="/v1/detect", status="200") >= len(files)


def test_default_queue_holds_burst_of_32(server):
    workers = server.list_workers()
    with ThreadPoolExecutor(34) as executor:
        for worker in workers:
            worker.suspend()
        try:
            file = encode_png(PHOTO.resize((24, 16)))
            futures = [executor.submit(server.post, "/v1/sanitize", file) for _ in range(34)]
            wait_until(lambda: server.get_metric("pixward_active_requests") == 34)
            rejected = server.post("/v1/sanitize", file)
        finally:
            for worker in workers:
                worker.resume()
    assert (*get_error(rejected), rejected.headers["Retry-After"]) == (429, "queue_full", "1")
    assert [future.result().status_code for future in futures] == [200] * 34


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
@pytest.mark.parametrize("path", ["/v1/sanitize", "/v1/detect"])
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_generated_requests_match_openapi_document(server, api_schema, labeled_files, path, mode, data):
    case = data.draw(api_schema[path]["POST"].as_strategy(generation_mode=mode))
    if mode.is_positive and data.draw(st.booleans()):  # generated bytes are never an image
        case.body, case.media_type = labeled_files[0][0], "application/octet-stream"
    # The schema cannot express that the body must be an image, so schema-valid requests may be rejected.
    case.call_and_validate(
        headers=server.headers, excluded_checks=[schemathesis.checks.positive_data_acceptance]
    )


@pytest.mark.parametrize("path", ["/health", "/metrics"])
def test_status_routes_match_openapi_document(server, api_schema, path):
    api_schema[path]["GET"].Case().call_and_validate(headers=server.headers)


def test_soak_keeps_answers_correct_and_memory_flat(server, labeled_files):
    """Set PIXWARD_SOAK_REQUESTS=10000 for the long version, and pass -s to see its counts."""
    soak, process = Soak(server, labeled_files, seed=0), psutil.Process(server.process.pid)
    memory_mib, descriptor_counts = [], []
    for _ in range(int(os.environ.get("PIXWARD_SOAK_REQUESTS", 400)) // SOAK_ROUND_SIZE):
        asyncio.run(soak.run_round(SOAK_ROUND_SIZE))
        wait_until(lambda: server.get_metric("pixward_active_requests") == 0)
        largest_worker = max(worker.memory_info().rss for worker in server.list_workers())
        memory_mib.append((process.memory_info().rss >> 20, largest_worker >> 20))
        descriptor_counts.append(process.num_fds() - len(process.net_connections()))
    print(dict(soak.outcomes), f"{soak.kill_count} kills; server and worker MiB by round: {memory_mib}")
    print(f"Open descriptors by round: {descriptor_counts}")

    assert soak.outcomes[422, "worker_crashed"] <= soak.kill_count
    assert soak.outcomes[429, "queue_full"] > 0
    assert len(server.list_workers()) == 2
    assert server.get_metric("pixward_buffered_bytes") == 0
    assert all(last - first < 40 for first, last in zip(memory_mib[0], memory_mib[-1], strict=True))
    assert descriptor_counts[-1] <= descriptor_counts[0]


def test_upload_handler_example_stores_only_sanitized_files(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIXWARD_URL", server.url)
    monkeypatch.setenv("PIXWARD_TOKEN", "secret")
    client = TestClient(runpy.run_path(REPOSITORY / "examples" / "upload_handler.py")["app"])
    assert client.post("/avatars", content=b"<svg>").status_code == 415
    name = client.post("/avatars", files={"file": PHOTO_FILE}).json()["name"]
    [path] = Path("avatars").iterdir()
    assert (path.name, Image.open(path).format) == (name, "WEBP")
    assert PAYLOAD not in path.read_bytes()


def test_stalled_clients_time_out_and_sigterm_drains():
    with start_server("--workers 1 --queue-size 0 --timeout 3") as server:
        assert server.post("/v1/detect", PHOTO_FILE).status_code == 404
        head = server.format_request_head("/v1/sanitize", len(PHOTO_FILE))
        with server.connect() as stalled_in_headers, server.connect() as stalled_in_body:
            stalled_in_headers.sendall(head[:20])
            stalled_in_body.sendall(head + PHOTO_FILE[:100])
            assert server.post("/v1/sanitize", PHOTO_FILE).ok  # they hold no queue slot
            assert read_response(stalled_in_body)[0] == 408
            assert stalled_in_headers.recv(1) == b""

        [worker] = server.list_workers()
        for process in (psutil.Process(server.process.pid), worker):
            assert not any("libtorch" in Path(item.path).name for item in process.memory_maps())
        with server.connect() as connection:
            connection.sendall(head + PHOTO_FILE[:100])
            wait_until(lambda: server.get_metric("pixward_buffered_bytes") == 100)
            os.killpg(server.process.pid, signal.SIGTERM)  # the whole group, as systemd does
            wait_until(lambda: not is_listening(server.port))
            connection.sendall(PHOTO_FILE[100:])
            assert read_response(connection)[0] == 200
        assert server.process.wait(60) == 0
        assert server.log_file.read_text() == f"Listening on {server.url}\n"
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--host 0.0.0.0", "PIXWARD_TOKEN"),
        ("--workers 0", "--workers must be at least 1, got 0"),
        ("--port 70000", "--port must be in"),
        ("--return-scores", "require --guard"),
    ],
)
def test_invalid_options_prevent_startup(run_cli, monkeypatch, options, phrase):
    monkeypatch.setenv("PIXWARD_TOKEN", " ")
    run_cli(f"serve {options}").assert_error(phrase)


def test_port_in_use_is_reported(run_cli, server):
    run_cli(f"serve --port {server.port}").assert_error("Cannot bind", str(server.port))
