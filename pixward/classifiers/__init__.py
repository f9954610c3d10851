"""Users' classifiers: loading, named architectures, preprocessing and output adapters."""
