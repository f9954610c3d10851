"""MLflow's SQLite file: created atomically, and relocatable together with the `artifacts` beside it."""

from pathlib import Path

from mlflow import MlflowClient
from sqlalchemy import Connection, NullPool, create_engine, make_url, text

from pixward.serialization.atomic import write_atomically

RELOCATABLE_TAG = "pixward.relocatable"  # marks an experiment whose artifacts are beside the database

_SELECT_EXPERIMENTS = text(
    "SELECT experiment_id, artifact_location FROM experiments "
    "WHERE artifact_location LIKE 'file:%/artifacts' AND artifact_location != :new"
)
_SELECT_TAG = text("SELECT 1 FROM experiment_tags WHERE experiment_id = :id AND key = :key")
_SELECT_RUN_IDS = text("SELECT run_uuid FROM runs WHERE experiment_id = :id")
_RELOCATIONS = [
    text(
        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
        f"WHERE substr({column}, 1, length(:old)) = :old AND {condition}"
    )
    for table, column, condition in [
        ("experiments", "artifact_location", "experiment_id = :id"),
        ("runs", "artifact_uri", "experiment_id = :id"),
        ("logged_models", "artifact_location", "experiment_id = :id"),
        (
            "model_versions",
            "storage_location",
            "run_id IN (SELECT run_uuid FROM runs WHERE experiment_id = :id)",
        ),
    ]
]


def format_sqlite_uri(file: Path) -> str:
    return f"sqlite:///{file}".replace("%", "%25").replace("?", "%3F")


def parse_sqlite_uri(uri: str) -> Path | None:
    return Path(make_url(uri).database or "").absolute() if uri.startswith("sqlite:///") else None


def prepare_database(file: Path) -> str:
    """Create the database if needed, and update its absolute paths if it moved. Returns the artifact URI."""
    if not file.exists():
        with write_atomically(file) as temporary_path:  # MLflow cannot recover from a partial schema
            MlflowClient(format_sqlite_uri(temporary_path))
    artifact_directory = file.with_name("artifacts")
    new_uri = artifact_directory.as_uri()
    with create_engine(format_sqlite_uri(file), poolclass=NullPool).begin() as connection:
        for experiment_id, old_uri in connection.execute(_SELECT_EXPERIMENTS, {"new": new_uri}).all():
            if _is_stored_in(connection, experiment_id, artifact_directory):
                for statement in _RELOCATIONS:
                    connection.execute(statement, {"old": old_uri, "new": new_uri, "id": experiment_id})
    return new_uri


def _is_stored_in(connection: Connection, experiment_id: int, directory: Path) -> bool:
    """Version-1 experiments have no tag, so the evidence is the directory of one of their runs."""
    if connection.scalar(_SELECT_TAG, {"id": experiment_id, "key": RELOCATABLE_TAG}):
        return True
    return any(
        (directory / run_id).is_dir()
        for run_id in connection.scalars(_SELECT_RUN_IDS, {"id": experiment_id}).all()
    )
