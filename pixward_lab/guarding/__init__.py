"""Guards for users' own classifiers: `pixward calibrate` and `pixward audit`."""
