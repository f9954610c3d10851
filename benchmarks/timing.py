"""Interleaved timing, so that a load spike on the machine affects every implementation alike."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Self

import torch

type Row = dict[str, object]


@dataclass
class TimingSamples:
    seconds: list[float] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)

    def format_ratio(self, baseline: Self) -> str:
        return format_median([own / other for own, other in zip(self.seconds, baseline.seconds, strict=True)])


def format_median(values: Sequence[float]) -> str:
    """The median, with the range in parentheses."""
    digits = 2 if median(values) < 10 else 1
    return f"{median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


def get_synchronized_time() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def time_interleaved(
    functions: Mapping[str, Callable[[Any], Any]], inputs: Iterable[Any]
) -> dict[str, TimingSamples]:
    """Call every function on each input. The call order is reversed after each input."""
    samples, order = {name: TimingSamples() for name in functions}, [*functions]
    for value in inputs:
        for name in order:
            start_time = get_synchronized_time()
            samples[name].results.append(functions[name](value))
            samples[name].seconds.append(get_synchronized_time() - start_time)
        order.reverse()
    return samples
