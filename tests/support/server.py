"""Start `pixward serve` on a free loopback port."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families


def wait_until(predicate, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"The condition did not hold within {timeout} seconds."
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class RunningServer:
    process: subprocess.Popen
    port: int
    headers: dict[str, str]
    log_file: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def post(self, path, data=None, headers=None, **options):
        return requests.post(
            self.url + path, data, headers=self.headers | (headers or {}), timeout=120, **options
        )

    def format_request_head(self, path, content_length):
        headers = self.headers | {
            "Host": "127.0.0.1",
            "Content-Length": content_length,
            "Connection": "close",
        }
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        return "\r\n".join(lines).encode()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def get_metric(self, name, **labels):
        text = requests.get(f"{self.url}/metrics", headers=self.headers, timeout=120).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def list_workers(self):
        """The children of the server's fork server."""
        return [
            worker for child in psutil.Process(self.process.pid).children() for worker in child.children()
        ]


@contextmanager
def start_server(options, token=""):
    with tempfile.NamedTemporaryFile() as log:
        command = [sys.executable, "-m", "cli", "serve", "--port", "0", *options.split()]
        environment = os.environ | {"PIXWARD_TOKEN": token}
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        log_file = Path(log.name)
        try:
            wait_until(lambda: "Listening" in log_file.read_text() or process.poll() is not None)
            assert process.poll() is None, log_file.read_text()
            port = int(log_file.read_text().rpartition(":")[2])
            yield RunningServer(
                process, port, {"Authorization": f"Bearer {token}"} if token else {}, log_file
            )
        finally:
            process.kill()
            process.wait()
