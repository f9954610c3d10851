"""pixward beside its peers and the unavoidable work, interleaved in one run. `make bench` calls this."""

import argparse
import os
import pkgutil
import platform
import tempfile
from contextlib import chdir
from pathlib import Path

from tabulate import tabulate
lazy import torch
lazy from workloads import BATCH_SIZES, BenchmarkOptions

from pixward_lab.process import configure_process
lazy from datamodules.download import get_data_root

# By name, so that a table's peers are imported only if it runs.
TABLES = {
    "l2": "attack_speed:measure_minimal_l2",
    "cw": "attack_speed:measure_carlini_wagner",
    "art": "attack_speed:measure_art",
    "sign": "attack_speed:measure_gradient_sign",
    "white-box": "attack_speed:measure_white_box",
    "deepfool": "attack_speed:measure_superdeepfool",
    "autoattack": "robust_accuracy:measure_small_models",
    "autoattack-resnet": "robust_accuracy:measure_undefended_resnet",
    "autoattack-trades": "robust_accuracy:measure_trades_beside_autoattack",
    "trades": "robust_accuracy:measure_trades",
    "guard": "inference_speed:measure_guard",
    "resubmission": "resubmission:measure_memory",
    "files": "inference_speed:measure_sanitize_file",
    "start-up": "inference_speed:measure_start_up",
    "serve": "serving_speed:measure_sanitize_route",
    "serve-detect": "serving_speed:measure_detect_route",
    "fit": "fit_speed:measure_fit",
    "adversarial-training": "adversarial_training_speed:measure_adversarial_training",
    "scaling": "scaling:measure_scaling",
    "contention": "scaling:measure_contention",
}


def main() -> None:
    configure_process()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES, default=[*TABLES])
    parser.add_argument("--models", nargs="+", choices=BATCH_SIZES, default=["mnist", "cifar10", "resnet18"])
    parser.add_argument("--photos", type=Path, help="a directory (default: crops of scikit-learn's photos)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    photos = arguments.photos and arguments.photos.resolve()
    options = BenchmarkOptions(arguments.models, photos, arguments.rounds, arguments.device)
    hardware = torch.cuda.get_device_name() if options.on_gpu else platform.machine()
    print(f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    print("Ratios are the median over the rounds, with their range.")

    os.environ["PIXWARD_DATA"] = str(get_data_root().resolve())
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name in arguments.tables:
            rows = pkgutil.resolve_name(TABLES[name])(options)
            print(f"\n## {name}\n\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}", flush=True)


if __name__ == "__main__":
    main()
