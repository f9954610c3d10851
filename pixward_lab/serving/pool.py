"""Worker processes that fail independently.

In `ProcessPoolExecutor` the death of one worker fails every pending call, and a call cannot be timed out.
"""

import asyncio
import logging
import multiprocessing
import pickle
import socket
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any, Self

import cloudpickle
from starlette.requests import ClientDisconnect

from pixward_lab.serving import worker
from pixward_lab.serving.errors import RequestError
from pixward_lab.serving.settings import MEBIBYTE, ServerSettings
from pixward_lab.serving.worker import LENGTH_PREFIX, Crash, Job, TaskFunctions, encode_message

_logger = logging.getLogger("uvicorn.error")


@dataclass(frozen=True)
class _Worker:
    process: BaseProcess
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @property
    def is_alive(self) -> bool:
        return not (self.reader.at_eof() or self.writer.is_closing())

    async def run_job(self, job: Job) -> Any:
        self.writer.writelines(encode_message(job))
        [length] = LENGTH_PREFIX.unpack(await self.reader.readexactly(LENGTH_PREFIX.size))
        return pickle.loads(await self.reader.readexactly(length))

    def kill(self) -> None:
        self.process.kill()
        self.writer.close()

    async def close(self) -> None:
        """Release the process's descriptors now. A traceback can keep this object alive much longer."""
        self.kill()
        await asyncio.to_thread(self.process.join)
        self.process.close()


class WorkerPool:
    """Runs jobs in arrival order, each under the timeout and the memory limit.

    Args:
        tasks: The functions that jobs can name.
        settings: The worker count and the limits.
        preload: Modules that the tasks import. Workers are forked from a process that has imported them,
            so that replacing one takes milliseconds.
    """

    def __init__(self, tasks: TaskFunctions, settings: ServerSettings, preload: Sequence[str] = ()) -> None:
        self.restart_count = 0
        self._settings = settings
        self._pickled_tasks = cloudpickle.dumps(tasks)  # a user's preprocessing may contain lambdas
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([worker.__name__, *preload])
        self._idle_workers: asyncio.Queue[_Worker] = asyncio.Queue()

    async def __aenter__(self) -> Self:
        for _ in range(self._settings.worker_count):
            self._idle_workers.put_nowait(await self._start_worker())
        return self

    async def __aexit__(self, *_: object) -> None:
        while not self._idle_workers.empty():
            await self._idle_workers.get_nowait().close()

    async def run_job(self, job: Job, is_disconnected: Callable[[], Awaitable[bool]]) -> Any:
        """Return the result, or raise `RequestError`. The job is skipped if its client left the queue."""
        has_waited = self._idle_workers.empty()
        selected = await self._idle_workers.get()
        try:
            if has_waited and await is_disconnected():
                raise ClientDisconnect
            if not selected.is_alive:
                dead_worker, selected = selected, await self._start_worker()
                self.restart_count += 1
                await dead_worker.close()
            result = await self._supervise_job(selected, job)
        finally:
            self._idle_workers.put_nowait(selected)
        if isinstance(result, RequestError):
            raise result
        return result

    async def _supervise_job(self, selected: _Worker, job: Job) -> Any:
        """Kill the worker unless it answers in time."""
        result = Crash(is_out_of_memory=False, stack_trace="The process exited.")
        try:
            async with asyncio.timeout(self._settings.timeout):
                result = await selected.run_job(job)
        except TimeoutError:
            detail = f"Processing the file exceeded the timeout of {self._settings.timeout:g} seconds."
            raise RequestError("timeout", detail) from None
        except asyncio.IncompleteReadError, ConnectionError:
            pass
        finally:
            if isinstance(result, Crash):  # also on cancellation: the late answer must not reach the next job
                selected.kill()
        if not isinstance(result, Crash):
            return result
        if result.is_out_of_memory:
            detail = (
                f"Processing the file exceeded the memory limit of {self._settings.memory_limit_mib} MiB."
            )
            raise RequestError("limit_exceeded", detail)
        _logger.error(
            "Worker %d crashed in task %s.\n%s", selected.process.pid, job.task_name, result.stack_trace
        )
        raise RequestError("worker_crashed", "The worker crashed while it processed the file.")

    async def _start_worker(self) -> _Worker:
        server_end, worker_end = socket.socketpair()
        arguments = worker_end, self._pickled_tasks, self._settings.memory_limit_mib
        process = self._context.Process(target=worker.run_worker, args=arguments)
        with worker_end:
            await asyncio.to_thread(process.start)
        return _Worker(process, *await asyncio.open_connection(sock=server_end, limit=MEBIBYTE))
