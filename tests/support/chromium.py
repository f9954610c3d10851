"""Decode image files with headless Chromium, all in one browser process."""

import json
import os
import queue
import shutil
import subprocess
import tempfile
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

_TIMEOUT_SECONDS = 120
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--force-color-profile=srgb",
]
# Still images go through <img>. Animations go through ImageDecoder, which returns composited frames.
_PAGE = b"""<script type="module">
async function postFrame(source, width, height, duration) {
  const context = new OffscreenCanvas(width, height).getContext("2d", {willReadFrequently: true});
  context.drawImage(source, 0, 0);
  const body = context.getImageData(0, 0, width, height).data;
  await fetch("/frame", {method: "POST", body, headers: {info: JSON.stringify({width, height, duration})}});
}
async function decodeFile(blob) {
  const data = await blob.arrayBuffer();
  const decoder = new ImageDecoder({data, type: blob.type, preferAnimation: true});
  await decoder.tracks.ready.catch(() => {});  // rejected for an AVIF file without a track
  const {frameCount = 1, repetitionCount} = decoder.tracks.selectedTrack ?? {};
  if (frameCount < 2) {
    const image = new Image();
    image.src = URL.createObjectURL(blob);
    await image.decode();
    await postFrame(image, image.naturalWidth, image.naturalHeight, 0);
    return {};
  }
  for (let frameIndex = 0; frameIndex < frameCount; frameIndex++) {
    const {image} = await decoder.decode({frameIndex});
    await postFrame(image, image.displayWidth, image.displayHeight, image.duration / 1000);
    image.close();
  }
  return {play_count: repetitionCount == Infinity ? 0 : repetitionCount + 1};
}
while (true) {
  const blob = await (await fetch("/next", {cache: "no-store"})).blob();
  const result = await decodeFile(blob).catch(error => ({error: String(error)}));
  await fetch("/done", {method: "POST", headers: {info: JSON.stringify(result)}});
}
</script>"""


@dataclass
class Rendering:
    frames: list[Image.Image] = field(default_factory=list)  # RGBA
    durations: list[float] = field(default_factory=list)  # milliseconds
    play_count: int | None = None  # 0 is infinite
    error: str | None = None


class Chromium:
    """A context manager whose `render` returns what the browser displays for a file."""

    def __enter__(self):
        self._requests, self._messages = requests, messages = queue.SimpleQueue(), queue.SimpleQueue()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.respond(*(requests.get() if self.path == "/next" else (_PAGE, "text/html")))

            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                messages.put((self.path, json.loads(self.headers["info"]), body))
                self.respond(b"", "text/plain")

            def respond(self, body, media_type):
                if body is not None:
                    self.send_response(200)
                    self.send_header("content-type", media_type)
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        sandbox = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        url = f"http://127.0.0.1:{self._server.server_port}/"
        command = [shutil.which("chromium"), *_FLAGS, *sandbox, f"--user-data-dir={self._profile.name}", url]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return self

    def __exit__(self, *exception):
        self._process.terminate()
        self._process.wait()
        self._requests.put((None, None))
        self._server.shutdown()
        self._server.server_close()
        self._profile.cleanup()

    def render(self, data, media_type):
        self._requests.put((data, media_type))
        frames, durations = [], []
        while True:
            path, info, body = self._messages.get(timeout=_TIMEOUT_SECONDS)
            if path == "/done":
                return Rendering(frames, durations, **info)
            frames.append(Image.frombytes("RGBA", (info["width"], info["height"]), body))
            durations.append(info["duration"])
