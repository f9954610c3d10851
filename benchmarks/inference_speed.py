"""`Guard`, `sanitize_file` and the commands' start-up, beside the work that they cannot avoid."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from statistics import median

import torch
from PIL import Image
from timing import Row, time_interleaved
from torch import Tensor, nn
from workloads import BATCH_SIZES, BenchmarkOptions, load_images, load_model, write_mosaic

from pixward import Guard, sanitize_file
from pixward.detection import Agreement, ShiftsAndRotations, ViewDetector, Warps
from pixward.runtime.batching import forward_in_chunks

_FOUR_VIEWS = [
    {"flip": True, "zoom": 0.8},
    {"flip": True},
    {"flip": True, "zoom": 1.2, "blur": 1},
    {"noise": 0.03},
]


@torch.no_grad()
def _run_forward_passes(classifier: nn.Module, inputs: Tensor, _: object) -> None:
    forward_in_chunks(classifier, inputs)


def measure_guard(options: BenchmarkOptions) -> Iterator[Row]:
    """A detector's weights do not affect its time, so only the shipped guards are trained."""
    for name in options.models:
        classifier = load_model(name, options.device)
        images = load_images(name, BATCH_SIZES[name][options.on_gpu], options).contiguous()
        shape = images.shape[1:]
        if name.startswith("resnet"):
            default = Guard(
                ViewDetector(
                    classifier, shape, Warps(_FOUR_VIEWS, 3, 4, 0.05, fill="reflection"), Agreement()
                )
            )
        else:
            default = Guard.load(name).to(options.device)
        published = Guard(ViewDetector(classifier, shape, ShiftsAndRotations(jitter=5)))
        row: Row = {"Model": name, "Batch": len(images)}
        for column, (guard, batch, repeats) in {
            "Default": (default, images, 5),
            "45 views": (published, images, 1),
            "Default, one image": (default, images[:1], 5 if name.startswith("resnet") else 100),
        }.items():
            inputs = batch.repeat(guard.detector.pass_count, 1, 1, 1)
            functions = {"guard": guard, "bare": partial(_run_forward_passes, classifier, inputs)}
            time_interleaved(functions, [batch])  # warm-up
            samples = time_interleaved(functions, [batch] * options.rounds * repeats)
            row[column] = samples["guard"].format_ratio(samples["bare"])
        yield row


def measure_sanitize_file(options: BenchmarkOptions) -> Iterator[Row]:
    functions = {
        "ours": lambda path: sanitize_file(path, "ours.jpg"),
        "Pillow": lambda path: Image.open(path).save("pillow.jpg", quality=90),
    }
    for width, height in [(640, 480), (2000, 1500), (4000, 3000), (8000, 6000)]:
        time_interleaved(functions, [path := write_mosaic(options, width, height, "photo.jpg")])  # warm-up
        samples = time_interleaved(functions, [path] * (2 * options.rounds - 1))
        yield {
            "Megapixels": f"{width * height / 1e6:.2g}",
            "sanitize_file, seconds": f"{median(samples['ours'].seconds):.3f}",
            "Ours / Pillow": samples["ours"].format_ratio(samples["Pillow"]),
        }


def measure_start_up(options: BenchmarkOptions) -> Iterator[Row]:
    def run_python(arguments: str, _: object) -> None:
        process = subprocess.run([sys.executable, *arguments.split()], stdout=subprocess.DEVNULL, check=False)
        assert process.returncode in {0, 1}

    Image.open(write_mosaic(options, 320, 240, "small.jpg")).resize((32, 32)).save("tiny.png")
    commands = ["--help", "sanitize small.jpg --out out --overwrite", "detect tiny.png --guard cifar10"]
    functions = {command: partial(run_python, f"-m cli {command}") for command in commands}
    functions["torch"] = partial(run_python, "-c __import__('torch')")
    time_interleaved(functions, [None])  # warm-up
    samples = time_interleaved(functions, range(2 * options.rounds - 1))
    for command in commands:
        yield {
            "Command": command.split()[0],
            "Seconds": f"{median(samples[command].seconds):.2f}",
            "Command / import torch": samples[command].format_ratio(samples["torch"]),
        }
