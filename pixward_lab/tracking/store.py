"""The MLflow store: SQLite in ./mlruns, or the one that MLFLOW_TRACKING_URI names."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy.exc import SQLAlchemyError

from pixward.errors import PixwardError
from pixward.serialization.atomic import require_writable_directory
from pixward_lab.tracking import DEFAULT_EXPERIMENT
from pixward_lab.tracking.credentials import redact_credentials
from pixward_lab.tracking.database import (
    RELOCATABLE_TAG,
    format_sqlite_uri,
    parse_sqlite_uri,
    prepare_database,
)

STORE_ERRORS = (MlflowException, SQLAlchemyError)

_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # selects the UI's layout


@dataclass(frozen=True, repr=False)
class RunStore:
    """It connects on first use.

    Args:
        uri: The tracking URI. It may contain credentials.
        directory: Holds the cache and the files of unfinished runs, even if the store is remote.
        experiment_name: Receives new runs. Queries also search the default experiment.
    """

    uri: str
    directory: Path
    experiment_name: str = DEFAULT_EXPERIMENT

    @classmethod
    def from_environment(cls, experiment_name: str = DEFAULT_EXPERIMENT) -> Self:
        directory = Path("mlruns").absolute()
        uri = os.environ.get("MLFLOW_TRACKING_URI") or format_sqlite_uri(directory / "mlflow.db")
        return cls(uri, directory, experiment_name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), astuple(self)  # another process opens its own connection

    @property
    def client(self) -> MlflowClient:
        return self._connection[0]

    @property
    def experiment_id(self) -> str:
        return self._connection[1]

    def get_staging_directory(self, run_id: str) -> Path:
        """Holds a run's files until it finishes."""
        return self.directory / "unfinished" / run_id

    def find_runs(self, **tags: str) -> list[Run]:
        """The runs with these tags, newest first."""
        # MLflow's filter syntax cannot quote arbitrary text, so only alphanumeric values go into the query.
        clauses = [f"tags.`{key}` = '{value}'" for key, value in tags.items() if value.isalnum()]
        with self.translate_errors():
            default = self.client.get_experiment_by_name(DEFAULT_EXPERIMENT)
            experiment_ids = {self.experiment_id, default.experiment_id if default else self.experiment_id}
            runs = self.client.search_runs([*experiment_ids], " and ".join(clauses), max_results=50_000)
        return [run for run in runs if tags.items() <= run.data.tags.items()]

    def find_latest_run(self, status: str | None = "FINISHED", **tags: str) -> Run | None:
        return next((run for run in self.find_runs(**tags) if status in {None, run.info.status}), None)

    def get_artifact_path(self, run_id: str, path: str) -> Path:
        """A local path to a file or directory of a run. A download lasts as long as this object."""
        try:
            artifact_uri = self.client.get_run(run_id).info.artifact_uri
            if artifact_uri.startswith("file:"):
                return Path(local_file_uri_to_path(artifact_uri), path).resolve(strict=True)
            directory = self._download_directory / run_id
            if not (directory / path).exists():
                download_artifacts(
                    run_id=run_id, artifact_path=path, dst_path=str(directory), tracking_uri=self.uri
                )
            return directory / path
        except (MlflowException, OSError) as error:
            raise PixwardError(
                f"There is no run {run_id} with the artifact {path} in {redact_credentials(self.uri)}. "
                "Check the id in `pixward ui`."
            ) from error

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Re-raise MLflow's and SQLAlchemy's errors as a `PixwardError` with a remedy."""
        try:
            yield
        except STORE_ERRORS as error:
            cause = redact_credentials(str(error)).partition(" with exception")[0].partition("\n")[0][:300]
            is_local = parse_sqlite_uri(self.uri) is not None
            condition = "its disk has free space and its file is intact" if is_local else "the server is up"
            raise PixwardError(
                f"The MLflow store {redact_credentials(self.uri)} failed: {cause}\n"
                f"Check that {condition}. The same command then resumes."
            ) from None  # the original message may contain the password

    @cached_property
    def _download_directory(self) -> Path:
        directory = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return directory

    @cached_property
    def _connection(self) -> tuple[MlflowClient, str]:
        require_writable_directory(self.directory)
        self.directory.mkdir(exist_ok=True)
        file = parse_sqlite_uri(self.uri)
        # The lock stops concurrent first runs from racing to create the database and the experiment.
        with self.translate_errors(), FileLock((file.parent if file else self.directory) / ".lock"):
            artifact_uri = prepare_database(file) if file else None
            client = MlflowClient(self.uri)
            experiment = client.get_experiment_by_name(self.experiment_name)
            if experiment is None:
                tags = _EXPERIMENT_TAGS | ({RELOCATABLE_TAG: "true"} if file else {})
                return client, client.create_experiment(self.experiment_name, artifact_uri, tags)
        if experiment.lifecycle_stage == "deleted":
            raise PixwardError(
                f"The MLflow experiment {self.experiment_name!r} was deleted. Restore it with: "
                f"MLFLOW_TRACKING_URI={redact_credentials(self.uri)} mlflow experiments restore "
                f"--experiment-id {experiment.experiment_id}"
            )
        return client, experiment.experiment_id
