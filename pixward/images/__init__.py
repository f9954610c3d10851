"""Tensor conversion, resampling, tiling and grids."""
