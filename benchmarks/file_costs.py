"""The cost of sanitizing unusual files, relative to a square PNG photo of as many pixels, and of --jobs.

python benchmarks/file_costs.py shapes|formats|jobs PHOTO_DIRECTORY [--megapixels 3]
"""

import argparse
import math
import multiprocessing
import resource
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from pixward import sanitize_bytes
from pixward.files.encoders import save_image
from pixward.runtime.cpu import get_cpu_count

type Case = tuple[str, bytes, str | None]  # name, input and output format
type Row = dict[str, object]

MAX_CPU_SECONDS, MAX_ADDRESS_SPACE_BYTES = 60, 4 * 2**30
FRAME_COUNT = 30


def build_mosaic(photos: list[Image.Image], side: int) -> Image.Image:
    mosaic, corners = Image.new("RGB", (side, side)), range(0, side, 512)
    for index, corner in enumerate((x, y) for y in corners for x in corners):
        mosaic.paste(photos[index % len(photos)], corner)
    return mosaic


def build_run_length_bmp(indices: np.ndarray) -> bytes:
    """Every pixel is a run of its own."""
    runs = np.stack([np.ones_like(indices), indices], axis=-1).reshape(len(indices), -1)
    pixels = np.pad(runs, ((0, 0), (0, 2))).tobytes() + b"\0\1"
    file = bytearray(save_image(Image.fromarray(indices), "BMP"))
    struct.pack_into("<2I", file, 30, 1, len(pixels))
    return bytes(file[: int.from_bytes(file[10:14], "little")]) + pixels


def iterate_shapes(photo: Image.Image) -> Iterator[Case]:
    pixels = np.asarray(photo).reshape(-1, 3)
    for short_side in (math.ceil(len(pixels) / 10**6), 16, 64):
        strip = pixels[: len(pixels) // short_side * short_side].reshape(short_side, -1, 3)
        for samples in (strip, strip.swapaxes(0, 1)):
            image = Image.fromarray(samples)
            yield (
                f"PNG, {image.width:,} × {image.height:,}",
                save_image(image, "PNG", compress_level=1),
                None,
            )
    noise = np.random.default_rng(0).integers(256, size=(*photo.size, 4), dtype=np.uint8)
    yield "PNG, RGBA noise", save_image(Image.fromarray(noise), "PNG", compress_level=1), None
    yield "PNG, palette", save_image(photo.quantize(method=Image.Quantize.FASTOCTREE), "PNG"), None
    yield "PNG, 1-bit", save_image(photo.convert("1"), "PNG"), None
    yield "BMP, runs of one pixel", build_run_length_bmp(np.asarray(photo.convert("L"))), None


def iterate_formats(photo: Image.Image) -> Iterator[Case]:
    data = save_image(photo, "PNG", compress_level=1)
    for format in ("JPEG", "GIF", "WEBP", "TIFF", "AVIF", "HEIF"):
        yield f"PNG to {format}", data, format
    side = round(photo.width / math.sqrt(FRAME_COUNT))
    frames = [photo.crop((4 * index, 0, 4 * index + side, side)) for index in range(FRAME_COUNT)]
    data = save_image(frames[0], "PNG", append_images=frames[1:], duration=50, compress_level=1)
    for format in ("PNG", "GIF", "WEBP", "AVIF"):
        yield f"APNG of {FRAME_COUNT} frames to {format}", data, format
    frames = [frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames]
    yield f"GIF of {FRAME_COUNT} frames", save_image(frames[0], "GIF", append_images=frames[1:]), None


def measure_cost(path: Path, format: str | None) -> tuple[float, int]:
    """Return the CPU seconds and the peak bytes above those of a warm process."""
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_SPACE_BYTES, MAX_ADDRESS_SPACE_BYTES))
    sanitize_bytes(save_image(Image.effect_noise((64, 64), 9), "PNG"), format=format)
    baseline, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    sanitize_bytes(path.read_bytes(), format=format)
    return time.process_time() - start, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - baseline)


def compare_costs(photo: Image.Image, cases: Iterator[Case], directory: Path) -> Iterator[Row]:
    """Each case runs in a new process, under limits on time and memory."""
    context, path = multiprocessing.get_context("forkserver"), directory / "input"
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as executor:
        square_seconds = None
        for name, data, format in [("PNG, square", save_image(photo, "PNG"), None), *cases]:
            path.write_bytes(data)
            seconds, peak_bytes = executor.submit(measure_cost, path, format).result()
            square_seconds = square_seconds or seconds
            yield {
                "File": name,
                "CPU seconds": round(seconds, 2),
                "Over the square PNG": round(seconds / square_seconds, 1),
                "Bytes per pixel": round(peak_bytes / math.prod(photo.size)),
            }


def compare_jobs(photos: list[Image.Image], directory: Path) -> Iterator[Row]:
    """Time the whole command on 1,000 files, start-up included."""
    for size in [(32, 32), (160, 120)]:
        (inputs := directory / str(size[0])).mkdir()
        files = [save_image(photo.resize(size), "JPEG", quality=85) for photo in photos]
        for index in range(1000):
            (inputs / f"{index}.jpg").write_bytes(files[index % len(files)])
        seconds = []
        for jobs in (1, get_cpu_count()):
            arguments = [
                "sanitize",
                inputs,
                "--out",
                directory / f"{size[0]}-{len(seconds)}",
                f"--jobs={jobs}",
            ]
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "cli", *arguments], stdout=subprocess.DEVNULL, check=True)
            seconds.append(time.perf_counter() - start)
        yield {
            "Files": f"1,000 JPEGs of {size[0]} × {size[1]}",
            "Seconds, 1 job": round(seconds[0], 2),
            f"Seconds, {get_cpu_count()} jobs": round(seconds[1], 2),
            "Speedup": round(seconds[0] / seconds[1], 2),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["shapes", "formats", "jobs"])
    parser.add_argument("photo_directory", type=Path, help="photos of at least 512 × 512 pixels")
    parser.add_argument("--megapixels", type=float, default=3)
    arguments = parser.parse_args()
    paths = [
        path
        for path in sorted(arguments.photo_directory.iterdir())
        if path.suffix in {".png", ".webp", ".jpg"}
    ]
    photos = [Image.open(path).convert("RGB") for path in paths[:24]]
    with tempfile.TemporaryDirectory() as directory:
        if arguments.table == "jobs":
            rows = compare_jobs(photos, Path(directory))
        else:
            photo = build_mosaic(photos, round(math.sqrt(1e6 * arguments.megapixels)))
            cases = iterate_shapes(photo) if arguments.table == "shapes" else iterate_formats(photo)
            rows = compare_costs(photo, cases, Path(directory))
        print(tabulate(list(rows), "keys", "github"))


if __name__ == "__main__":
    main()
