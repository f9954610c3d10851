"""One module for each subcommand: its options and its printing. Heavy imports are lazy, for --help."""
