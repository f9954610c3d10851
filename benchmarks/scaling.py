"""Each feature in a new process: time and peak memory as the input grows, and time beside a busy process."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from timing import Row, format_median
from workloads import BenchmarkOptions, fit_digits_detector, load_photos, write_mosaic

# Linux only. The setup code is not timed, but its imports count towards the memory.
_PROGRAM = """
import sys, time, contextlib, torch, attacks, cli, pixward
from datamodules import MNIST
count = {count}
load_digits = lambda: MNIST().train_dataloader().dataset.columns[0][:count] / 255
{setup}
start_time = time.perf_counter()
with contextlib.redirect_stdout(sys.stderr):
    {statement}
print(time.perf_counter() - start_time, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
_GUARD_SETUP = "images, guard = load_digits(), pixward.Guard.load('mnist'); labels = guard(images).labels"
_PYTHON_CALLS = {  # the typical count, the setup code and the timed statement
    "Guard": (1000, _GUARD_SETUP, "guard(images)"),
    "FastL2": (128, _GUARD_SETUP, "attacks.FastL2()(guard.classifier, images, labels)"),
    "PGD": (128, _GUARD_SETUP, "attacks.PGD(0.1)(guard.classifier, images, labels)"),
    "Adaptive": (4, _GUARD_SETUP, "attacks.Adaptive()(guard.detector, images, labels)"),
    "Sanitizer, mnist": (
        1000,
        "images, model = load_digits(), pixward.Sanitizer.load('mnist')",
        "model(images)",
    ),
    "Sanitizer, photos": (
        32,
        "images, model = torch.rand(count, 3, 224, 224), pixward.Sanitizer.load()",
        "model(images)",
    ),
    "sanitize_file, megapixels": (5, "", "pixward.sanitize_file(f'{count}.jpg', 'out.jpg')"),
}
_COMMANDS = {
    "sanitize, small files": (100, "sanitize {count} --out out --overwrite"),
    "detect, small files": (100, "detect {count} --guard cifar10"),
    "fit": (
        2000,
        "fit -c classifier/mnist --trainer.max_epochs 1 --data.train_limit {count} --data.val_limit 64",
    ),
    "predict": (128, "predict -c classifier/digits --data.predict_limit {count}"),
    "test": (50, "test -c detector/digits --data.base.test_limit {count}"),
    "evaluate": (20, "evaluate --guard mnist-robust --data mnist --epsilon 76/255 --limit {count}"),
    "calibrate": (100, "calibrate --model model.py:load_model --data {count} --out guard-{count}"),
    "audit": (10, "audit --guard cifar10 --data {count}"),
    "reproduce, seeds": (
        2,  # Finished stages are reused, so each size has its own seeds.
        "reproduce rotation --data mnist --budget quick "
        '--seeds {" ".join(map(str, range(count, 2 * count)))}',
    ),
}
_MIN_COUNTS = {"pixward calibrate": 39, "pixward audit": 2}  # The other features accept one input.
_MODEL_SOURCE = "import pixward\ndef load_model(): return pixward.Guard.load('cifar10').classifier"
_FEATURES = _PYTHON_CALLS | {
    f"pixward {name}": (count, "", f"assert cli.main(f'{command}'.split()) < 2")
    for name, (count, command) in _COMMANDS.items()
}


def _measure_process(count: int, setup: str, statement: str) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    shutil.rmtree("mlruns/cache", ignore_errors=True)
    program = _PROGRAM.format(count=count, setup=setup, statement=statement)
    seconds, kilobytes = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, check=True
    ).stdout.split()
    return float(seconds), int(kilobytes) / 2**20


def _write_input_files(options: BenchmarkOptions) -> None:
    for megapixels in (1, 5, 50):
        write_mosaic(
            options, 1000 * min(megapixels, 10), 1000 * max(1, megapixels // 10), f"{megapixels}.jpg"
        )
    Path("model.py").write_text(_MODEL_SOURCE)
    for count in (1, 10, 100, 1000, *_MIN_COUNTS.values()):
        Path(str(count)).mkdir(exist_ok=True)
        for index, photo in enumerate(load_photos(options.photos, count)):
            photo.resize((32, 32), Image.Resampling.BOX).save(f"{count}/{index}.png")


def measure_scaling(options: BenchmarkOptions) -> Iterator[Row]:
    fit_digits_detector()
    _write_input_files(options)
    for name, (count, *program) in _FEATURES.items():
        counts = _MIN_COUNTS.get(name, 1), count, 10 * count
        smallest, typical, tenfold = (_measure_process(scaled, *program) for scaled in counts)
        yield {
            "Feature": name,
            "n": count,
            "Seconds: smallest": f"{smallest[0]:.2g}",
            "n items": f"{typical[0]:.2g}",
            "10 n": f"{tenfold[0]:.3g}",
            "Peak GB: smallest": f"{smallest[1]:.2f}",
            "10 n items": f"{tenfold[1]:.2f}",
        }


def measure_contention(options: BenchmarkOptions) -> Iterator[Row]:
    """The processes inherit the command line's defaults for OpenMP from this one."""
    for name in ("PGD", "Guard", "pixward fit"):
        ratios = []
        for _ in range(options.rounds):
            quiet_seconds, _ = _measure_process(*_FEATURES[name])
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
                try:
                    ratios.append(_measure_process(*_FEATURES[name])[0] / quiet_seconds)
                finally:
                    busy_process.kill()
        yield {"Feature": name, "Beside one busy process / quiet": format_median(ratios)}
