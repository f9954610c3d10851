"""`pixward sanitize`: rebuild image files from sanitized pixels."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

lazy from tqdm import tqdm

from pixward.errors import validate_range
from pixward.files.discovery import escape_unprintable
from pixward.files.formats import find_format
from pixward.files.limits import DEFAULT_LIMITS, Limits
from pixward.runtime.cpu import get_cpu_count
from pixward_lab.commands.options import JsonFlag, Option
lazy from pixward.files.sanitize import Report, sanitize_bytes, validate_options
lazy from pixward_lab.batch.destinations import DestinationWriter
lazy from pixward_lab.batch.tasks import (
    STANDARD_STREAM,
    list_tasks,
    replace_extension,
    run_tasks,
    write_result,
)


def sanitize(
    paths: Annotated[
        list[str], Option(metavar="PATH", help="files and directories, or - for standard input")
    ],
    *,
    output: Annotated[
        str, Option("--out", metavar="DIR", help="the output directory, or - for standard output")
    ],
    strength: Annotated[
        Literal["light", "standard", "strong"], Option(help="how much to change")
    ] = "standard",
    format: Annotated[
        str | None, Option(help="jpeg, png, webp, gif, tiff, bmp, avif or heic (default: the input's)")
    ] = None,
    quality: Annotated[int | None, Option(help="1 to 100, for JPEG, WebP, AVIF and HEIC")] = None,
    max_size: Annotated[
        int | None, Option(metavar="PIXELS", help="scale the longer side down to this")
    ] = None,
    keep_geometry: Annotated[bool, Option(help="move no pixel, for images with boxes or masks")] = False,
    overwrite: Annotated[bool, Option(help="replace files in DIR, but never an input")] = False,
    jobs: Annotated[
        int | None, Option(metavar="N", help="files to process at once (default: one per core)")
    ] = None,
    as_json: JsonFlag = False,
    max_file_bytes: Annotated[
        int, Option(metavar="N", help="refuse a larger file")
    ] = DEFAULT_LIMITS.file_bytes,
    max_pixels: Annotated[int, Option(metavar="N", help="refuse a larger frame")] = DEFAULT_LIMITS.pixels,
    max_total_pixels: Annotated[
        int, Option(metavar="N", help="refuse more pixels in all frames together")
    ] = DEFAULT_LIMITS.total_pixels,
    max_frames: Annotated[
        int, Option(metavar="N", help="refuse more frames or pages")
    ] = DEFAULT_LIMITS.frames,
) -> int:
    """Rebuild image files from sanitized pixels, and drop everything else that they held."""
    validate_options(format, quality, max_size)
    validate_range("--jobs", jobs, 1)
    limits = Limits(max_file_bytes, max_pixels, max_total_pixels, max_frames)
    directory = None if output == STANDARD_STREAM else Path(output)
    tasks = list_tasks(paths, directory, limits)
    destinations = (
        DestinationWriter(directory, (task.file.path for task in tasks), overwrite) if directory else None
    )
    sanitize_data = partial(
        sanitize_bytes,
        strength=strength,
        format=format,
        quality=quality,
        max_size=max_size,
        keep_geometry=keep_geometry,
        limits=limits,
    )
    if format:
        tasks = [replace_extension(task, find_format(format) or "") for task in tasks]

    report_stream, exit_status = sys.stdout if destinations else sys.stderr, 0
    with run_tasks(tasks, sanitize_data, limits, jobs or get_cpu_count(), destinations) as results:
        progress = tqdm(
            results, total=len(tasks), unit="file", leave=False, disable=None if len(tasks) > 1 else True
        )
        for task, result in zip(tasks, progress, strict=True):
            destination, outcome = write_result(task, result, destinations)
            line = (_format_json if as_json else _format_text)(task.file.path, destination, outcome)
            tqdm.write(line, report_stream)
            report_stream.flush()
            exit_status = exit_status if destination else 2
    return exit_status


def _format_json(source: Path, destination: str | None, outcome: Report | str) -> str:
    fields: dict[str, object] = {"input": str(source), "output": destination}
    if isinstance(outcome, str):
        return json.dumps(fields | {"status": "refused", "reason": outcome, "psnr": None, "removed": []})
    return json.dumps(
        fields | {"status": "ok", "reason": None, "psnr": round(outcome.psnr, 2), "removed": outcome.removed}
    )


def _format_text(source: Path, destination: str | None, outcome: Report | str) -> str:
    if isinstance(outcome, str):
        return escape_unprintable(f"{source}: refused. {outcome}")
    removed = f"; removed {', '.join(outcome.removed)}" if outcome.removed else ""
    return escape_unprintable(
        f"{source} -> {destination}: pixels sanitized at {outcome.psnr:.1f} dB{removed}"
    )
