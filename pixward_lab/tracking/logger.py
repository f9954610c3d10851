"""Lightning's MLflow logger, with a buffer that survives an unreachable store."""

import json
import re
import sys
import time
from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import MLFlowLogger
from mlflow.entities import Metric, Param, Run
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH

from pixward.serialization.atomic import write_atomically
from pixward_lab.tracking.store import STORE_ERRORS, RunStore

_FLUSH_INTERVAL_SECONDS, _RETRY_INTERVAL_SECONDS = 10, 120


def get_result_metrics(run: Run) -> dict[str, float]:
    return {name: value for name, value in run.data.metrics.items() if not name.startswith("system/")}


class RunLogger(MLFlowLogger):
    """Logs to an existing run. Metrics are sent in batches: one call costs more than a small training step.

    Files written to `directory`, the Trainer's `log_dir`, become the run's artifacts when it finishes.
    """

    def __init__(self, store: RunStore, run: Run) -> None:
        super().__init__(store.experiment_name, tracking_uri=store.uri, run_id=run.info.run_id)
        # The base class's lazy initialization would set MLflow's process-wide tracking URI.
        self._experiment_id, self._initialized = run.info.experiment_id, True
        self.store, self.directory = store, store.get_staging_directory(run.info.run_id)
        self._pending_file = self.directory / "unsent.json"
        self._pending: list[tuple[str, float, int, int]] = (
            json.loads(self._pending_file.read_bytes()) if self._pending_file.exists() else []
        )
        self.latest_metrics = get_result_metrics(run) | {name: value for name, value, *_ in self._pending}
        self._next_flush_time, self._is_offline = time.monotonic() + _FLUSH_INTERVAL_SECONDS, False

    @property
    def run_id(self) -> str:
        return str(self._run_id)

    @property
    def save_dir(self) -> str:
        return str(self.directory)

    def log_hyperparams(self, params: Any) -> None:
        """Unlike the base class, keeps values up to MLflow's limit instead of 250 characters."""
        entries = [
            Param(_to_valid_key(key), str(value)[:MAX_PARAM_VAL_LENGTH]) for key, value in params.items()
        ]
        self.store.client.log_batch(self.run_id, params=entries, synchronous=True)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        values, timestamp = (
            {_to_valid_key(key): float(value) for key, value in metrics.items()},
            time.time_ns() // 10**6,
        )
        self.latest_metrics |= values
        self._pending += [(key, value, timestamp, step or 0) for key, value in values.items()]
        if time.monotonic() > self._next_flush_time:
            self._try_flush()

    def finalize(self, status: str = "success") -> None:
        """The run outlives the Trainer: `start_run` sets its status after the artifacts are stored."""

    def persist_pending_metrics(self) -> None:
        """Write the unsent metrics to where a resumed run finds them."""
        with write_atomically(self._pending_file) as temporary_path:
            temporary_path.write_text(json.dumps(self._pending))

    def flush(self) -> None:
        metrics = [Metric(*fields) for fields in self._pending]
        self.store.client.log_batch(self.run_id, metrics=metrics, synchronous=True)
        self._pending = []
        self._pending_file.unlink(missing_ok=True)

    def _try_flush(self) -> None:
        try:
            self.flush()
            self._is_offline = False
        except STORE_ERRORS:
            if not self._is_offline:
                print(
                    "\nThe MLflow store is unreachable. Metrics are buffered until it responds.",
                    file=sys.stderr,
                )
            self._is_offline = True
        interval = _RETRY_INTERVAL_SECONDS if self._is_offline else _FLUSH_INTERVAL_SECONDS
        self._next_flush_time = time.monotonic() + interval


def _to_valid_key(name: str) -> str:
    """MLflow accepts only normalized relative paths of word characters, spaces, periods and dashes."""
    segments = re.sub(r"[^\w./ -]", "_", name[:MAX_ENTITY_KEY_LENGTH]).split("/")
    return "/".join(re.sub(r"^\.+", "_", segment) for segment in segments if segment) or "_"
