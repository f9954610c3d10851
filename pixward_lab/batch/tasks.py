"""The files of one `sanitize` command: list them, sanitize them in workers, and write the results."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pixward.errors import PixwardError, Refused
from pixward.files.decode import read_file
from pixward.files.discovery import InputFile, find_files
from pixward.files.formats import FORMATS, find_format
from pixward.files.limits import Limits
from pixward.files.sanitize import Report, Sanitized
from pixward_lab.batch.destinations import DestinationWriter
from pixward_lab.batch.workers import start_workers

type SanitizeFunction = Callable[[bytes], Sanitized]

STANDARD_STREAM = "-"
_STANDARD_INPUT = InputFile(Path(STANDARD_STREAM), Path("stdin"))
_STDIN_BLOCK_BYTES = 2**20
_QUEUED_CHUNKS_PER_JOB = 8
_MAX_CHUNK_SIZE, _MAX_CHUNK_BYTES = 16, 2**20


@dataclass(frozen=True)
class SanitizeTask:
    file: InputFile
    data: bytes | None = None  # if it came from standard input


def list_tasks(paths: Sequence[str], directory: Path | None, limits: Limits) -> list[SanitizeTask]:
    if not directory and (len(paths) > 1 or (paths[0] != STANDARD_STREAM and Path(paths[0]).is_dir())):
        raise PixwardError("--out - takes a single input file. Pass a directory to --out.")
    if not directory and sys.stdout.isatty():
        raise PixwardError("--out - would write an image to the terminal. Redirect standard output.")
    tasks = {}
    for path in dict.fromkeys(paths):
        if path == STANDARD_STREAM:
            tasks[Path(), Path()] = SanitizeTask(_STANDARD_INPUT, _read_standard_input(limits))
        else:
            tasks |= {
                (file.path.absolute(), file.relative_path): SanitizeTask(file)
                for file in find_files(Path(path), directory)
            }
    if not tasks:
        raise PixwardError(f"There are no files in {', '.join(paths)}.")
    return list(tasks.values())


def _read_standard_input(limits: Limits) -> bytes:
    """Stop just past the size limit, which is enough to refuse the file."""
    data = bytearray()
    while len(data) <= limits.file_bytes and (block := sys.stdin.buffer.read(_STDIN_BLOCK_BYTES)):
        data += block
    return bytes(data)


def replace_extension(task: SanitizeTask, format: str) -> SanitizeTask:
    """Replace an image extension that names another format. Any other suffix is part of the name."""
    path, extension = task.file.relative_path, FORMATS[format].extensions[0]
    if task.file.error or find_format(path.suffix) == format:
        return task
    name = path.stem if find_format(path.suffix) else path.name
    return replace(task, file=replace(task.file, relative_path=path.parent / f"{name}.{extension}"))


@contextmanager
def run_tasks(
    tasks: Sequence[SanitizeTask],
    sanitize_data: SanitizeFunction,
    limits: Limits,
    job_count: int,
    destinations: DestinationWriter | None,
) -> Iterator[Iterator[Sanitized | str]]:
    """Yield an iterator over each task's result or reason for refusal, in order."""
    job_count = min(job_count, len(tasks))
    with start_workers(job_count) as workers:
        yield workers.map(
            partial(_run_task, sanitize_data, limits),
            _check_destinations(tasks, destinations),
            chunksize=_choose_chunk_size(tasks, job_count),
            buffersize=_QUEUED_CHUNKS_PER_JOB * job_count,
        )


def _choose_chunk_size(tasks: Sequence[SanitizeTask], job_count: int) -> int:
    """Send small files to a worker several at a time, as a message costs a tenth of sanitizing one."""
    largest = max((task.file.path.stat().st_size for task in tasks if task.file.path.is_file()), default=0)
    balanced_size = len(tasks) // (_QUEUED_CHUNKS_PER_JOB * job_count)
    return max(1, min(_MAX_CHUNK_SIZE, _MAX_CHUNK_BYTES // (largest + 1), balanced_size))


def _check_destinations(
    tasks: Sequence[SanitizeTask], destinations: DestinationWriter | None
) -> Iterator[SanitizeTask]:
    """Refuse a destination before its file is sanitized. `write_file` repeats the check."""
    for task in tasks:
        try:
            if destinations and not task.file.error and task.data is None:
                destinations.check_path(task.file.relative_path)
        except Refused as error:
            task = SanitizeTask(replace(task.file, error=str(error)))
        yield task


def _run_task(sanitize_data: SanitizeFunction, limits: Limits, task: SanitizeTask) -> Sanitized | str:
    try:
        return task.file.error or sanitize_data(
            read_file(task.file.path, limits) if task.data is None else task.data
        )
    except Refused as error:
        return str(error)


def write_result(
    task: SanitizeTask, result: Sanitized | str, destinations: DestinationWriter | None
) -> tuple[str | None, Report | str]:
    """Return the destination and the report, or None and the reason for a refusal."""
    if isinstance(result, str):
        return None, result
    if not destinations:
        sys.stdout.buffer.write(result.data)
        sys.stdout.buffer.flush()
        return STANDARD_STREAM, result.report
    file = task.file if task.data is None else replace_extension(task, result.report.format).file
    try:
        return str(destinations.write_file(file.relative_path, result.data, file.path)), result.report
    except (Refused, OSError) as error:
        return None, str(error)
