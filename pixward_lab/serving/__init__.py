"""The HTTP server of `pixward serve`, and the loader of logged MLflow models. Only that imports MLflow."""
