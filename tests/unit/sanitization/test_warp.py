import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixward.sanitization.arrays import Box
from pixward.sanitization.warp import Warp, get_max_shift


@given(st.integers(120, 6000), st.integers(120, 6000), st.integers(0, 1000))
def test_displacement_and_local_scale_are_bounded(width, height, seed):
    warp = Warp.sample((width, height), get_max_shift((width, height)), np.random.default_rng(seed))
    largest_shifts = []
    for length, positions in [(width, warp.horizontal.positions), (height, warp.vertical.positions)]:
        assert positions[[0, -1]] == pytest.approx([0, length - 1])
        assert abs(np.diff(positions) - 1).max() < 0.08
        largest_shifts.append(abs(positions - np.arange(length)).max())
    limit = min(16, 0.025 * min(width, height))
    assert 0.7 * limit < np.hypot(*largest_shifts) <= limit


@pytest.mark.parametrize("size", [(300, 211), (20, 150)])
def test_resampling_matches_the_analytic_signal(size):
    def evaluate_signal(columns, rows):
        return (100 * np.sin(columns / 3) * np.cos(rows[:, None] / 5)).astype(np.float32)

    warp, bounds = Warp.sample(size, 12, np.random.default_rng(0)), Box(0, 0, *size)
    actual = warp.resample_transposed(evaluate_signal(*map(np.arange, size)), bounds, bounds).T
    expected = evaluate_signal(warp.horizontal.positions, warp.vertical.positions)
    np.testing.assert_allclose(actual[4:-4, 4:-4], expected[4:-4, 4:-4], atol=1)
