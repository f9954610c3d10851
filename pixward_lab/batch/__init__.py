"""Process many files: in worker processes, and into an output directory that never loses a file."""
