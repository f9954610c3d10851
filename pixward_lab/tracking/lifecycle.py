"""One MLflow run, from its creation or resumption to its final status."""

import platform
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import mlflow
from filelock import FileLock, Timeout
from mlflow.entities import Run
from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor
from mlflow.utils.git_utils import get_git_commit

import pixward
from pixward.serialization.atomic import TEMPORARY_PREFIX
from pixward_lab.tracking.logger import RunLogger
from pixward_lab.tracking.store import STORE_ERRORS, RunStore


@contextmanager
def start_run(
    store: RunStore, name: str, tags: Mapping[str, str], fresh: bool = False
) -> Iterator[RunLogger]:
    """Resume the interrupted run that has these tags, unless `fresh`, or else create one.

    The run is FINISHED only if the block ends normally and its files are stored.
    """
    with store.translate_errors(), ExitStack() as cleanup:
        run = None if fresh else _resume_run(store, tags, cleanup)
        if run is None:
            run = store.client.create_run(
                store.experiment_id, tags={**_get_version_tags(), **tags}, run_name=name
            )
            cleanup.enter_context(_create_lock(store, run))
            store.get_staging_directory(run.info.run_id).mkdir()
        print(f"{name}: run {run.info.run_id}", file=sys.stderr)
        logger = RunLogger(store, run)
        try:
            with _monitor_system(logger):
                yield logger
            _finish_run(logger)
            Path(_create_lock(store, run).lock_file).unlink(missing_ok=True)
        except (KeyboardInterrupt, SystemExit) as interrupt:  # Lightning converts the first to the second
            _abort_run(logger, "KILLED")
            raise KeyboardInterrupt from interrupt
        except BaseException:
            _abort_run(logger, "FAILED")
            raise


@cache
def _get_version_tags() -> dict[str, str]:
    versions = {name: version(name) for name in ("torch", "lightning")}
    versions |= {
        "mlflow": mlflow.__version__,
        "pixward": pixward.__version__,
        "python": platform.python_version(),
    }
    commit = get_git_commit(str(Path(__file__).parent))
    commit_tag = {"mlflow.source.git.commit": commit} if commit else {}
    return {f"version.{name}": value for name, value in versions.items()} | commit_tag


def _resume_run(store: RunStore, tags: Mapping[str, str], cleanup: ExitStack) -> Run | None:
    for run in store.find_runs(**tags):
        if run.info.experiment_id != store.experiment_id:
            continue
        if run.info.status == "FINISHED":
            return None
        # The status cannot tell a live run from one that got SIGKILL. Only a live run holds its lock.
        if (directory := store.get_staging_directory(run.info.run_id)).is_dir():
            with suppress(Timeout):
                cleanup.enter_context(_create_lock(store, run))
                if directory.is_dir():  # the run may have finished just before the lock was acquired
                    store.client.update_run(run.info.run_id, "RUNNING")
                    print("Resuming the interrupted run.", file=sys.stderr)
                    return run
    return None


def _create_lock(store: RunStore, run: Run) -> FileLock:
    return FileLock(store.get_staging_directory(run.info.run_id).with_suffix(".lock"), timeout=0)


@contextmanager
def _monitor_system(logger: RunLogger) -> Iterator[None]:
    monitor = SystemMetricsMonitor(logger.run_id, resume_logging=True, tracking_uri=logger.store.uri)
    monitor.start()
    try:
        yield
    finally:
        monitor.finish()


def _finish_run(logger: RunLogger) -> None:
    logger.flush()
    for temporary_file in logger.directory.rglob(f"{TEMPORARY_PREFIX}*"):
        temporary_file.unlink()
    logger.store.client.log_artifacts(logger.run_id, str(logger.directory))
    logger.store.client.set_terminated(logger.run_id, "FINISHED")
    shutil.rmtree(logger.directory, ignore_errors=True)


def _abort_run(logger: RunLogger, status: str) -> None:
    """Errors are suppressed: the disk or the store may be the original cause, which they would mask."""
    with suppress(OSError):
        logger.persist_pending_metrics()
    with suppress(OSError, *STORE_ERRORS):
        logger.store.client.set_terminated(logger.run_id, status)
        logger.flush()
