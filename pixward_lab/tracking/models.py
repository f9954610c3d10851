"""Log a stored network as an MLflow model, for the registry, `pyfunc.load_model` and `mlflow models serve`.

The files are written directly. `mlflow.pyfunc.log_model` would pickle the model, and infer its requirements
in a subprocess that takes longer than a small fit.
"""

import platform
import tempfile
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Literal

import numpy as np
import yaml
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

import pixward
from pixward.serialization.networks import StoredNetwork
from pixward_lab.tracking.store import RunStore

type ModelKind = Literal["classifier", "guard", "sanitizer", "hider"]

_MODEL_NAME = "model"
_LOADER_MODULE = "pixward_lab.serving.pyfunc"  # stored in every logged model
# Only the caller of `load_model` can name code, by overriding these.
_DEFAULT_MODEL_CONFIG: dict[str, object] = {"model": None, "weights": None, "plugins": []}


def log_model(
    store: RunStore, run_id: str, stored: StoredNetwork, kind: ModelKind, image_shape: Sequence[int] | None
) -> None:
    """Log the model `runs:/RUN_ID/model`. Only the network's files are copied, never a guard's key."""
    client = store.client
    experiment_id = client.get_run(run_id).info.experiment_id
    model_id = client.create_logged_model(experiment_id, _MODEL_NAME, run_id, model_type=kind).model_id
    model = Model(run_id=run_id, model_id=model_id, signature=_create_signature(kind, image_shape))
    model.add_flavor(
        "python_function",
        loader_module=_LOADER_MODULE,
        data=kind,
        config=_DEFAULT_MODEL_CONFIG,
        env={"virtualenv": "python_env.yaml"},
        python_version=platform.python_version(),
    )
    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, kind).mkdir()
        for file in stored.directory.glob("network.*"):
            file.copy_into(Path(directory, kind))
        Path(directory, "python_env.yaml").write_text(yaml.safe_dump(environment))
        Path(directory, "requirements.txt").write_text(f"{_format_requirement()}\n")
        model.save(str(Path(directory, "MLmodel")))
        client.log_model_artifacts(model_id, directory)
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, step=stored.training.get("steps", 0))])


def _format_requirement() -> str:
    """Name the source that pixward was installed from. A bare name could match another package."""
    origin = next((package.origin for package in distributions(name="pixward")), None)
    if origin is None:
        return f"pixward=={pixward.__version__}"
    vcs = getattr(origin, "vcs_info", None)
    return f"pixward @ {vcs.vcs}+{origin.url}@{vcs.commit_id}" if vcs else f"pixward @ {origin.url}"


def _create_signature(kind: ModelKind, image_shape: Sequence[int] | None) -> ModelSignature:
    def create_spec(name: str | None, shape: Sequence[int] = (), dtype: str = "float32") -> TensorSpec:
        return TensorSpec(np.dtype(dtype), (-1, *shape), name)

    shape = image_shape or (-1, -1, -1)
    inputs = [create_spec(name, shape) for name in (["covers", "secrets"] if kind == "hider" else [None])]
    classification = [create_spec("logits", [-1]), create_spec("labels", dtype="int64")]
    outputs = {
        "classifier": classification,
        "guard": [*classification, create_spec("scores"), create_spec("flagged", dtype="bool")],
        "sanitizer": [create_spec("images", shape)],
        "hider": [create_spec("containers", shape)],
    }
    return ModelSignature(Schema([*inputs]), Schema([*outputs[kind]]))
