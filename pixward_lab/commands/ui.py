"""`pixward ui`."""

import os
import sys
from typing import Annotated
lazy import socket

from pixward.errors import PixwardError
from pixward_lab.commands.options import Experiment, Option
from pixward_lab.tracking import DEFAULT_EXPERIMENT
from pixward_lab.tracking.credentials import redact_credentials
lazy from pixward_lab.tracking.store import RunStore

_SERVER_DEFAULTS = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "PYTHONWARNINGS": "ignore",  # deprecations between MLflow and its web server
}


def ui(
    *,
    port: Annotated[int, Option(help="the port on 127.0.0.1")] = 5000,
    experiment: Experiment = DEFAULT_EXPERIMENT,
) -> None:
    """Start MLflow's UI for this store, on loopback only."""
    store = RunStore.from_environment(experiment)
    if store.uri.startswith("http"):
        print(f"The runs are on a tracking server. Open {redact_credentials(store.uri).replace('***@', '')}")
        return
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise PixwardError(f"Cannot listen on port {port} ({error}). Choose another with --port.") from error
    page = f"experiments/{store.experiment_id}/runs?workflowType=machine_learning"
    print(f"Open http://127.0.0.1:{port}/#/{page}", flush=True)
    options = ["--host=127.0.0.1", f"--port={port}", "--workers=1", "--uvicorn-opts=--no-access-log"]
    # The URI goes in the environment, because other users can read a process's arguments.
    environment = _SERVER_DEFAULTS | os.environ | {"MLFLOW_BACKEND_STORE_URI": store.uri}
    os.execve(sys.executable, [sys.executable, "-Pm", "mlflow", "ui", *options], environment)
