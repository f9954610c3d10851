"""Hiding tools behind one interface. Each instance holds one random payload."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from chip_codes import (
    BIT_COUNT,
    CHANNELS,
    BlockMean,
    RepetitionCode,
    SmoothSpreadSpectrum,
    SpreadSpectrum,
    estimate_capacity,
)
from public_hiders import HiDDeN, SteganoGAN, to_pixels, to_tensor
from torch.nn import functional as F
from treatments import load_pixels, save_pixels

from pixward.metrics import compute_correlation
from pixward.sanitization.arrays import Array
from pixward_lab import runs

_PEER_PROGRAMS = Path(".venv-peers/bin")
_STEGO_LSB = _PEER_PROGRAMS / "stegolsb"


@dataclass(frozen=True)
class Recovery:
    score: float
    is_exact: bool
    bits_per_megapixel: float | None = None
    control_bits_per_megapixel: float | None = None  # the same estimate with the wrong symbols


class HidingTool:
    suffixes: tuple[str, ...] = (".png", ".jpg")
    min_untouched_score = 0.9  # a file that scores less before any treatment is not counted

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.bits = np.random.default_rng(seed).integers(2, size=BIT_COUNT)

    def hide(self, photo: Array, paths: list[Path]) -> None:
        container = self.create_container(photo, paths[0].with_name("temporary.png"))
        for path in paths:
            save_pixels(container, path)

    def create_container(self, photo: Array, temporary_path: Path) -> Array:
        raise NotImplementedError

    def recover(self, path: Path) -> Recovery:
        raise NotImplementedError

    def score_bits(self, bits: Array) -> Recovery:
        matches = bits == self.bits[: len(bits)]
        return Recovery(float(matches.mean()), bool(matches.all()))


class ExternalTool(HidingTool):
    """Scores 1 if the whole payload is recovered, and otherwise 0."""

    def __init__(self, name: str, suffixes: tuple[str, ...], seed: int) -> None:
        super().__init__(seed)
        self.name, self.suffixes, self.payload = name, suffixes, np.packbits(self.bits).tobytes()

    def hide(self, photo: Array, paths: list[Path]) -> None:
        for path in paths:
            cover, message = save_pixels(photo, path.with_stem("cover")), path.with_name("message")
            message.write_bytes(self.payload)
            _run_program({
                "steghide": ["steghide", "embed", "-p", "key", "-cf", cover, "-ef", message, "-sf", path],
                "outguess": ["outguess", "-k", "key", "-d", message, cover, path],
                "gifshuffle": ["gifshuffle", "-f", message, cover, path],
                "stego-lsb": [_STEGO_LSB, "steglsb", "-h", "-i", cover, "-s", message, "-o", path],
            }[self.name])  # fmt: skip

    def recover(self, path: Path) -> Recovery:
        (output := path.with_name("output")).write_bytes(b"")
        stdout = _run_program({
            "steghide": ["steghide", "extract", "-f", "-p", "key", "-sf", path, "-xf", output],
            "outguess": ["outguess", "-k", "key", "-r", path, output],
            "gifshuffle": ["gifshuffle", path],
            "stego-lsb": [_STEGO_LSB, "steglsb", "-r", "-i", path, "-o", output],
        }[self.name])  # fmt: skip
        is_exact = (output.read_bytes() or stdout).startswith(self.payload)
        return Recovery(float(is_exact), is_exact)


class Watermark(HidingTool):
    """A library that runs in watermark_worker.py. Scores the bit accuracy."""

    def __init__(self, name: str, crop_size: int | None, seed: int) -> None:
        super().__init__(seed)
        self.name, self.crop_size = name, crop_size

    def create_container(self, photo: Array, temporary_path: Path) -> Array:
        self._call_worker("embed", save_pixels(_crop_center(photo, self.crop_size), temporary_path))
        return load_pixels(temporary_path)

    def recover(self, path: Path) -> Recovery:
        return self.score_bits(np.array(self._call_worker("extract", path)))

    def _call_worker(self, operation: str, path: Path) -> Any:
        worker = _start_watermark_worker()
        print(
            json.dumps([operation, self.name, str(path), self.bits.tolist()]), file=worker.stdin, flush=True
        )
        return json.loads(worker.stdout.readline())


class HiddenWatermark(HidingTool):
    """HiDDeN, on a crop: it does not depend on position, and a whole photo takes four seconds."""

    min_untouched_score = 0.8  # the published weights get 0.92 of the bits right

    def __init__(self, name: str, seed: int) -> None:
        super().__init__(seed)
        self.network = HiDDeN(name)

    def create_container(self, photo: Array, temporary_path: Path) -> Array:
        return self.network.encode(_crop_center(photo, 192), self.bits[: HiDDeN.BIT_COUNT])

    def recover(self, path: Path) -> Recovery:
        return self.score_bits(self.network.decode(load_pixels(path)))


class CodedTool(HidingTool):
    """A modulation under a repetition code. Scores the bit accuracy after decoding."""

    def __init__(self, create_modulation: Callable[[], Any], seed: int) -> None:
        super().__init__(seed)
        self.modulation = create_modulation()

    def create_container(self, photo: Array, temporary_path: Path) -> Array:
        self.code = RepetitionCode(self.modulation.get_shape(photo), self.seed)
        return self.modulation.embed(photo, self.code.symbols)

    def recover(self, path: Path) -> Recovery:
        pixels = load_pixels(path)
        received, megapixels = self.modulation.receive(pixels), pixels[..., 0].size / 1e6
        accuracy = self.code.compute_accuracy(received)
        control = np.roll(self.code.symbols, self.code.symbols.size // 3)
        capacities = (estimate_capacity(sent, received) / megapixels for sent in (self.code.symbols, control))
        return Recovery(accuracy, accuracy == 1, *capacities)


class DeepHider(HidingTool):
    """Hides a smooth random image, and scores the correlation of the revealed image with it."""

    min_untouched_score = 0.5

    def __init__(self, name: str, seed: int) -> None:
        super().__init__(seed)
        self.network = _load_hider(name)

    def create_container(self, photo: Array, temporary_path: Path) -> Array:
        shape = 1, 3, photo.shape[0] // 8, photo.shape[1] // 8
        coarse_secret = torch.rand(shape, generator=torch.Generator().manual_seed(self.seed))
        self.secret = F.interpolate(coarse_secret, photo.shape[:2], mode="bilinear")
        return to_pixels(self.network.hide(to_tensor(photo), self.secret))

    def recover(self, path: Path) -> Recovery:
        revealed = self.network.reveal(to_tensor(load_pixels(path))).clamp(0, 1)
        return Recovery(compute_correlation(revealed, self.secret).item(), torch.equal(revealed, self.secret))


_CHIP_SIZES = {"spread": (1, 2, 4, 8, 16, 32), "blocks": (8, 16, 32), "smooth": (16, 32)}
_MODULATIONS = {"spread": SpreadSpectrum, "blocks": BlockMean, "smooth": SmoothSpreadSpectrum}
# Each is called with a seed.
TOOLS: dict[str, Callable[[int], HidingTool]] = {
    **{
        f"{name}-{channel}-{size}": partial(CodedTool, partial(modulation, channel, size))
        for name, modulation in _MODULATIONS.items()
        for channel in CHANNELS
        for size in _CHIP_SIZES[name]
    },
    "steghide": partial(ExternalTool, "steghide", (".bmp", ".jpg")),
    "outguess": partial(ExternalTool, "outguess", (".jpg",)),
    "gifshuffle": partial(ExternalTool, "gifshuffle", (".gif",)),
    "stego-lsb": partial(ExternalTool, "stego-lsb", (".png",)),
    **{name: partial(Watermark, name, None) for name in ("dwtDct", "dwtDctSvd", "blind-watermark")},
    **{name: partial(DeepHider, name) for name in ("ddh", "udh")},
    "steganogan": partial(CodedTool, SteganoGAN),
    "rivaGan": partial(Watermark, "rivaGan", 256),
    **{name: partial(HiddenWatermark, name) for name in ("hidden_no_noise", "hidden_combined_noise")},
}


def _crop_center(photo: Array, size: int | None) -> Array:
    if size is None:
        return photo
    top, left = ((length - size) // 2 for length in photo.shape[:2])
    return photo[top : top + size, left : left + size].copy()


def _run_program(command: list[Any]) -> bytes:
    return subprocess.run(command, capture_output=True, check=False).stdout


@cache
def _start_watermark_worker() -> subprocess.Popen[str]:
    command = [_PEER_PROGRAMS / "python", Path(__file__).with_name("watermark_worker.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@cache
def _load_hider(name: str) -> torch.nn.Module:
    return runs.network(f"{name}/cifar10").requires_grad_(False)
