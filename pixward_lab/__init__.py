"""The subcommands, and everything that runs a Trainer or logs a run."""
