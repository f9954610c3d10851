import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixward.files.timing import quantize_durations, round_gif_durations


def test_every_constant_duration_is_kept_within_5_percent():
    for duration in np.geomspace(10.5, 600_000, 2000):
        assert quantize_durations([duration])[0] == pytest.approx(duration, rel=0.05)


@given(st.lists(st.integers(11, 600_000) | st.integers(11, 50), min_size=1))
def test_playback_speed_is_kept_within_5_percent(durations):
    assert sum(quantize_durations(durations)) == pytest.approx(sum(durations), rel=0.05)


def test_ignored_durations_become_what_browsers_display():
    assert quantize_durations([0, 10, 14]) == [100, 100, 14]


@pytest.mark.parametrize(("zero", "one"), [(41, 43), (100, 110), (1000, 1001)])
def test_bits_in_small_duration_differences_are_erased(zero, one):
    assert len(set(quantize_durations([zero, one, one, zero, one, zero, zero]))) == 1


@pytest.mark.parametrize("duration", [11, 14, 17, 26, 33, 100])
@pytest.mark.parametrize("frame_count", [30, 31])
def test_gif_keeps_the_speed_and_the_last_frame(duration, frame_count):
    rounded = round_gif_durations([duration] * frame_count)
    assert sum(rounded) == pytest.approx(duration * frame_count, abs=15)
    assert all(value % 10 == 0 and value != 10 for value in rounded)
    assert rounded[-1] > 0
