import asyncio
import os
import time

import cv2
import numpy as np
import pytest
from starlette.requests import ClientDisconnect

from pixward.files.errors import refuse_on_error
from pixward_lab.serving.errors import RequestError
from pixward_lab.serving.pool import WorkerPool
from pixward_lab.serving.settings import ServerSettings
from pixward_lab.serving.worker import Job

SETTINGS = ServerSettings(worker_count=2, timeout=2, memory_limit_mib=64)
TASKS = {  # lambdas are pickled by value, so the workers do not import this module
    "reverse": lambda file: file[::-1],
    "get_pid": lambda _: os.getpid(),
    "hang": lambda _: time.sleep(600),
    "abort": lambda _: os.abort(),
    "allocate": lambda _: len(bytearray(2**27)),
    "allocate_in_opencv": lambda _: refuse_on_error("{}")(cv2.resize)(np.zeros((1, 1)), (8192, 8192)),
    "raise": lambda file: int(file),
}


def run_job(pool, task_name, body=b"", is_disconnected=False):
    return pool.run_job(Job(task_name, body), lambda: asyncio.sleep(0, is_disconnected))


@pytest.mark.parametrize(
    ("task_name", "cause"),
    [
        ("hang", "timeout"),
        ("abort", "worker_crashed"),
        ("allocate", "limit_exceeded"),
        ("allocate_in_opencv", "limit_exceeded"),
        ("raise", "worker_crashed"),
    ],
)
def test_failed_job_affects_no_other_job(task_name, cause, caplog):
    async def run_jobs():
        async with WorkerPool(TASKS, SETTINGS) as pool:
            others = [run_job(pool, "reverse", b"%d-" % index) for index in range(6)]
            results = await asyncio.gather(
                run_job(pool, task_name, b"upload"), *others, return_exceptions=True
            )
            return results, await asyncio.gather(run_job(pool, "get_pid"), run_job(pool, "get_pid")), pool

    (error, *results), pids, pool = asyncio.run(run_jobs())
    assert isinstance(error, RequestError)
    assert error.cause == cause
    assert results == [b"-%d" % index for index in range(6)]
    assert (len(set(pids)), pool.restart_count) == (2, 1)
    assert "upload" not in error.detail + caplog.text


def test_job_of_disconnected_client_is_skipped():
    async def run_jobs():
        async with WorkerPool(TASKS, SETTINGS) as pool:
            jobs = [
                run_job(pool, "get_pid"),
                run_job(pool, "get_pid"),
                run_job(pool, "abort", is_disconnected=True),
            ]
            return await asyncio.gather(*jobs, return_exceptions=True)

    assert [type(result) for result in asyncio.run(run_jobs())] == [int, int, ClientDisconnect]
