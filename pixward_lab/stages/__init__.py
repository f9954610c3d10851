"""A stage is one of fit, validate, test and predict on one config, in one MLflow run."""
