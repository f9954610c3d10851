"""A process pool that stops at once when its command is interrupted."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager

from pixward.errors import PixwardError


@contextmanager
def start_workers(count: int) -> Iterator[ProcessPoolExecutor]:
    """Even one job gets a worker: Python cannot handle a signal during a long call into a codec."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)  # skips the imports
    executor = ProcessPoolExecutor(count, context, _initialize_worker)
    try:
        yield executor
    except BrokenProcessPool as error:
        raise PixwardError(
            "A worker process was killed, probably for lack of memory. Lower --jobs or --max-pixels."
        ) from error
    finally:
        executor.kill_workers()


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
