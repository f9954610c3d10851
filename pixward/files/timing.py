"""Keep an animation's playback speed without passing its exact frame durations through."""

import itertools
from collections.abc import Iterator, Sequence
from statistics import fmean

_MAX_DURATION = 600_000  # milliseconds; a GIF stores at most 655,350
# Browsers display a frame of 10 ms or less for 100 ms.
_MAX_IGNORED_DURATION, _FALLBACK_DURATION = 10, 100
_MAX_RUN_RATIO = 1.1
# Neighbors differ by at most 10%, so rounding changes a duration by less than 5%.
_DECADE = (*range(20, 30, 2), 30, 33, 36, 38, 40, 44, 48, *range(50, 100, 5), *range(100, 200, 10))
_GRID = [*range(11, 20), *(step * 10**exponent for exponent in range(5) for step in _DECADE)]
_GIF_TIME_UNIT = 10


def get_displayed_duration(duration: float) -> float:
    return _FALLBACK_DURATION if duration <= _MAX_IGNORED_DURATION else duration


def quantize_durations(durations: Sequence[float]) -> list[int]:
    """Replace each run of nearly equal durations by its mean, rounded to a logarithmic grid."""
    displayed = [min(get_displayed_duration(duration), _MAX_DURATION) for duration in durations]
    quantized = []
    for run in _split_into_runs(displayed):
        mean = fmean(run)
        quantized += [min(_GRID, key=lambda step: abs(step - mean))] * len(run)
    return quantized


def round_gif_durations(durations: Sequence[int]) -> list[int]:
    """Round the timestamps to GIF's unit. A frame that is too short gets 0, and its time goes to the next."""
    rounded, elapsed = [], 0
    for end in itertools.accumulate(durations):
        duration = _GIF_TIME_UNIT * round(end / _GIF_TIME_UNIT) - elapsed
        rounded.append(duration if duration > _MAX_IGNORED_DURATION else 0)
        elapsed += rounded[-1]
    # The last frame stays on display after the last play, so it replaces its predecessor.
    if not rounded[-1]:
        index = max(index for index, duration in enumerate(rounded) if duration)
        rounded[-1], rounded[index] = rounded[index], 0
    return rounded


def _split_into_runs(durations: Sequence[float]) -> Iterator[Sequence[float]]:
    start, shortest, longest = 0, durations[0], durations[0]
    for index, duration in enumerate(durations):
        shortest, longest = min(shortest, duration), max(longest, duration)
        if longest > _MAX_RUN_RATIO * shortest:
            yield durations[start:index]
            start, shortest, longest = index, duration, duration
    yield durations[start:]
