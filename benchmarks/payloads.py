"""What hiding tools recover from saved files after each treatment. Each row is printed when it is ready."""

import argparse
import tempfile
import zlib
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path
from statistics import fmean

from hiding_tools import TOOLS, Recovery
from treatments import TREATMENTS, list_photos, load_pixels


def measure_tool(
    name: str, photos: list[Path], treatments: list[str], suffixes: list[str] | None
) -> dict[tuple[str, str], list[Recovery]]:
    """The recoveries for each suffix and treatment, from the files whose payload is recovered untreated."""
    recoveries = defaultdict(list)
    for photo in photos:
        tool = TOOLS[name](zlib.crc32(f"{name} {photo.name}".encode()))
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, f"container{suffix}") for suffix in suffixes or tool.suffixes]
            tool.hide(load_pixels(photo), paths)
            for path in filter(Path.exists, paths):
                if (untouched := tool.recover(path)).score < tool.min_untouched_score:
                    continue
                recoveries[path.suffix, "untouched"].append(untouched)
                for treatment in treatments:
                    TREATMENTS[treatment](path, result := path.with_stem("result"))
                    recoveries[path.suffix, treatment].append(tool.recover(result))
    return recoveries


def summarize_recoveries(recoveries: list[Recovery]) -> list[object]:
    scores = [recovery.score for recovery in recoveries]
    capacities = ["", ""]
    if recoveries[0].bits_per_megapixel is not None:
        capacities = [
            f"{fmean(recovery.bits_per_megapixel for recovery in recoveries):.0f}",
            f"{fmean(recovery.control_bits_per_megapixel for recovery in recoveries):.0f}",
        ]
    exact_count = sum(recovery.is_exact for recovery in recoveries)
    return [len(scores), exact_count, f"{fmean(scores):.2f}", f"{max(scores):.2f}", *capacities]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory")
    parser.add_argument("--tools", nargs="+", default=["*"], help=f"glob patterns for: {', '.join(TOOLS)}")
    parser.add_argument("--treatments", nargs="+", choices=TREATMENTS, default=["standard"])
    parser.add_argument("--suffixes", nargs="+", help="default: those that each tool supports")
    options = parser.parse_args()
    print("| Tool | Format | Treatment | Files | Exact | Mean score | Highest | Bits/MP | Control |")
    print("|---" * 9 + "|")
    for name in (name for pattern in options.tools for name in TOOLS if fnmatch(name, pattern)):
        results = measure_tool(name, list_photos(options.photos), options.treatments, options.suffixes)
        for (suffix, treatment), recoveries in sorted(results.items()):
            print("", name, suffix, treatment, *summarize_recoveries(recoveries), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
