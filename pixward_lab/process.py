"""Process-wide settings and the exit status. Only entry points call these; no import changes the process."""

__lazy_modules__ = ["traceback"]

import errno
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable

from pixward.errors import PixwardError
from pixward.runtime.cpu import get_cpu_count
from pixward_lab.tracking.credentials import redact_credentials

# OpenMP and MLflow read these when they are first imported.
_ENVIRONMENT_DEFAULTS = {
    "OMP_WAIT_POLICY": "PASSIVE",  # spinning threads make torch several times slower beside a busy process
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # the default retries an unreachable server for four minutes
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
_REMEDIES_BY_ERRNO = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Free disk space, and run the command again."),
    **dict.fromkeys([errno.EACCES, errno.EROFS], "Check the permissions, or use another directory."),
}


def configure_process() -> None:
    """Set the defaults of a command-line process. Call it before torch and MLflow are imported."""
    for name, value in _ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    if "OMP_NUM_THREADS" not in os.environ and (cpu_count := get_cpu_count()) < (os.process_cpu_count() or 1):
        os.environ["OMP_NUM_THREADS"] = str(cpu_count)  # torch ignores a container's CPU quota
    warnings.filterwarnings("ignore", module="PIL")  # a defect that matters is reported in the refusal
    raise_interrupt_on_sigterm()


def raise_interrupt_on_sigterm() -> None:
    """Handle SIGTERM like Ctrl-C, so that temporary files are removed and the run is marked KILLED."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def run_with_exit_status(command: Callable[[], int | None]) -> int:
    """Run `command`. An error that the user can fix is printed without a traceback."""
    try:
        return command() or 0
    except PixwardError as error:
        message = str(error)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        message = f"{cause}. {_REMEDIES_BY_ERRNO.get(error.errno or 0, '')}".strip()
    except KeyboardInterrupt:
        message = "interrupted."
    except Exception:
        print(redact_credentials(traceback.format_exc()), file=sys.stderr)
        return 2  # Python's own status 1 would mean that an image was flagged
    print(f"pixward: {redact_credentials(message)}", file=sys.stderr)
    return 2
