"""A seeded mix of valid and faulty clients. Each checks that it received its own answer or a listed error."""

import asyncio
import io
import json
import random
from collections import Counter
from contextlib import suppress

import aiohttp
import numpy as np
import psutil
from PIL import Image

_CONCURRENCY = 4
_BURST_SIZE = 60
_KILL_ERROR = (422, "worker_crashed")
_BURST_ERROR = (429, "queue_full")


def _encode_image(image, format):
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


class Soak:
    """`labeled_files` are (file, the guard's label) pairs."""

    def __init__(self, server, labeled_files, seed):
        self.outcomes = Counter()
        self.kill_count = 0
        self._server, self._labeled_files, self._random = server, labeled_files, random.Random(seed)

    async def run_round(self, request_count):
        """Send mixed requests while a worker is killed, then one burst that overflows the queue."""
        weights = {
            self._sanitize_file: 45,
            self._detect_file: 25,
            self._send_truncated_file: 10,
            self._send_non_image: 5,
            self._send_oversized_file: 3,
            self._send_slowly: 4,
            self._disconnect_early: 8,
        }
        clients = self._random.choices(list(weights), list(weights.values()), k=request_count - _BURST_SIZE)
        clients.insert(len(clients) // 2, self._kill_worker)
        pending = iter(clients)

        async def run_clients():
            for client in pending:
                await client()

        async with aiohttp.ClientSession(self._server.url, headers=self._server.headers) as self._session:
            await asyncio.gather(*(run_clients() for _ in range(_CONCURRENCY)))
            await self._send_burst()

    async def _send_burst(self):
        workers = self._server.list_workers()
        for worker in workers:  # otherwise a fast worker could keep up with the burst
            with suppress(psutil.NoSuchProcess):
                worker.suspend()
        clients = [asyncio.create_task(self._sanitize_file([_BURST_ERROR])) for _ in range(_BURST_SIZE)]
        await asyncio.wait(clients, return_when=asyncio.FIRST_COMPLETED)
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.resume()
        await asyncio.gather(*clients)

    async def _kill_worker(self):
        self._random.choice(self._server.list_workers()).kill()
        self.kill_count += 1

    def _sample_image(self):
        """Its size and color identify the request."""
        size = self._random.randint(24, 96), self._random.randint(24, 96)
        return Image.new("RGB", size, tuple(self._random.randint(20, 235) for _ in range(3)))

    async def _post(self, path, data, expected_errors=()):
        """Return the body of a successful response, or None after an expected error."""
        async with self._session.post(path, data=data) as response:
            body = await response.read()
        outcome = response.status, "ok" if response.ok else json.loads(body)["error"]
        self.outcomes[outcome] += 1
        assert response.ok or outcome in [_KILL_ERROR, *expected_errors], body
        assert ("Retry-After" in response.headers) == (outcome == _BURST_ERROR)
        return body if response.ok else None

    async def _sanitize_file(self, expected_errors=(), wrap_body=bytes):
        image, format = self._sample_image(), self._random.choice(["PNG", "JPEG", "WEBP"])
        if body := await self._post("/v1/sanitize", wrap_body(_encode_image(image, format)), expected_errors):
            result = Image.open(io.BytesIO(body))
            assert (result.size, result.format) == (image.size, format)
            assert abs(np.mean(result.convert("RGB"), (0, 1)) - image.getpixel((0, 0))).max() < 12

    async def _detect_file(self):
        file, label = self._random.choice(self._labeled_files)
        if body := await self._post("/v1/detect", file):
            assert json.loads(body)["label"] == label

    async def _send_truncated_file(self):
        noise = Image.frombytes("L", (28, 28), self._random.randbytes(28 * 28))
        path = self._random.choice(["/v1/sanitize", "/v1/detect"])
        file = _encode_image(noise, "PNG")[: self._random.randint(20, 600)]
        assert not await self._post(path, file, [(422, "corrupt_file")])

    async def _send_non_image(self):
        file = b"text" + self._random.randbytes(500)
        assert not await self._post("/v1/sanitize", file, [(415, "unsupported_format")])

    async def _send_oversized_file(self):
        assert not await self._post("/v1/sanitize", io.BytesIO(bytes(2**20 + 1)), [(413, "limit_exceeded")])

    async def _send_slowly(self):
        async def stream_slowly(file):
            for start in range(0, len(file), 128):
                yield file[start : start + 128]
                await asyncio.sleep(0.005)

        await self._sanitize_file(wrap_body=stream_slowly)

    async def _disconnect_early(self):
        """Leave during the headers, during the body, or before the response."""
        file = _encode_image(self._sample_image(), "PNG")
        request = self._server.format_request_head("/v1/sanitize", len(file)) + file
        _, writer = await asyncio.open_connection("127.0.0.1", self._server.port)
        writer.write(request[: self._random.choice([30, -10, None])])
        writer.close()
        await writer.wait_closed()
        self.outcomes[499, "disconnected"] += 1
