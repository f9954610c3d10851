"""The main loop of a worker process, the only place where an upload is parsed or decoded."""

import os
import pickle
import resource
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import cv2
import psutil
from threadpoolctl import threadpool_limits

from pixward import CorruptFile, LimitExceeded, PixwardError, Refused, UnsupportedFormat
from pixward_lab.serving.errors import Cause, RequestError
from pixward_lab.serving.multipart import extract_file
from pixward_lab.serving.settings import MEBIBYTE

type TaskFunctions = Mapping[str, Callable[..., Any]]

LENGTH_PREFIX = struct.Struct("!Q")

_CAUSE_BY_EXCEPTION: dict[type[PixwardError], Cause] = {  # subclasses first
    UnsupportedFormat: "unsupported_format",
    LimitExceeded: "limit_exceeded",
    CorruptFile: "corrupt_file",
    Refused: "refused",
    PixwardError: "invalid_request",
}


@dataclass(frozen=True)
class Job:
    """The call `tasks[task_name](file, **options)`, where `file` is extracted from `body`."""

    task_name: str
    body: bytes
    content_type: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Crash:
    """An unexpected exception. Its message is omitted, because it could quote the upload."""

    is_out_of_memory: bool
    stack_trace: str


def encode_message(value: object) -> tuple[bytes, bytes]:
    payload = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return LENGTH_PREFIX.pack(len(payload)), payload


def run_worker(connection: socket.socket, pickled_tasks: bytes, memory_limit_mib: int) -> None:
    """Answer each `Job` with its result, a `RequestError` or a `Crash`, until `connection` closes."""
    tasks = pickle.loads(pickled_tasks)
    # Freeing one large block raises glibc's trim threshold. Otherwise every small file faults its pages in
    # again, which adds a tenth to its time.
    bytes(16 * MEBIBYTE)
    _restrict_process(memory_limit_mib)
    with suppress(ConnectionError), connection.makefile("rwb") as stream:
        while prefix := stream.read(LENGTH_PREFIX.size):
            [length] = LENGTH_PREFIX.unpack(prefix)
            stream.writelines(encode_message(_run_job(tasks, pickle.loads(stream.read(length)))))
            stream.flush()


def _restrict_process(memory_limit_mib: int) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)  # a signal to the process group must not abort the drain
    cv2.setNumThreads(1)  # the other cores belong to the other workers
    threadpool_limits(1)
    if sys.platform == "linux":  # elsewhere RLIMIT_DATA does not cover mmap
        limit = psutil.Process().memory_info().data + memory_limit_mib * MEBIBYTE
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would write the upload to disk
    with open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), sys.stderr.fileno())  # codecs quote the file in their warnings


def _run_job(tasks: TaskFunctions, job: Job) -> object:
    try:
        return tasks[job.task_name](extract_file(job.body, job.content_type), **job.options)
    except RequestError as error:
        return error
    except Exception as error:
        is_out_of_memory = _is_allocation_failure(error) or _is_allocation_failure(error.__cause__)
        if isinstance(error, PixwardError) and not is_out_of_memory:
            return _to_request_error(error)
        return Crash(
            is_out_of_memory, "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
        )


def _is_allocation_failure(error: BaseException | None) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, cv2.error) and error.code == cv2.Error.StsNoMem
    )


def _to_request_error(error: PixwardError) -> RequestError:
    cause = next(cause for kind, cause in _CAUSE_BY_EXCEPTION.items() if isinstance(error, kind))
    if isinstance(error, CorruptFile | UnsupportedFormat) and error.__cause__:
        return RequestError(cause, "The file cannot be decoded.")  # a codec's message can quote the upload
    return RequestError(cause, str(error))
