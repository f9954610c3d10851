"""SSIMULACRA 2 of sanitized files, against the original under the same warp. 70 is high, 90 is lossless."""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from ssimulacra2 import compute_ssimulacra2
from treatments import TREATMENTS, apply_warps, list_photos, load_pixels, save_pixels


def measure_quality(photo: Path, suffix: str, treatment: str, pass_count: int, directory: Path) -> float:
    path = save_pixels(load_pixels(photo), directory / f"input{suffix}")
    reference = load_pixels(path)
    for index in range(pass_count):
        source, path = path, path.with_stem(f"pass{index}")
        reference = apply_warps(reference, TREATMENTS[treatment](source, path))
    return compute_ssimulacra2(save_pixels(reference, directory / "reference.bmp"), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory")
    parser.add_argument("--treatments", nargs="+", choices=TREATMENTS, default=["standard"])
    parser.add_argument("--suffixes", nargs="+", default=[".png", ".jpg"])
    parser.add_argument("--passes", type=int, default=1)
    options = parser.parse_args()
    print("| Treatment | Format | Passes | Mean | Lowest |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for treatment in options.treatments:
            for suffix in options.suffixes:
                scores = [
                    measure_quality(photo, suffix, treatment, options.passes, Path(directory))
                    for photo in list_photos(options.photos)
                ]
                row = treatment, suffix, options.passes, f"{fmean(scores):.1f}", f"{min(scores):.1f}"
                print("", *row, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
