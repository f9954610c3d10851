"""Process an image in horizontal strips, so that temporary arrays stay in the CPU cache."""

from collections.abc import Iterator

_STRIP_PIXELS = 2**15


def iterate_strips(width: int, height: int) -> Iterator[slice]:
    row_count = max(1, _STRIP_PIXELS // width)
    return (slice(top, min(top + row_count, height)) for top in range(0, height, row_count))
