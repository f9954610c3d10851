"""The MLflow store, the lifecycle of a run, and its logger."""

DEFAULT_EXPERIMENT = "pixward"
