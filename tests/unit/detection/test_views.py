import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import median_filter
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

from pixward.detection import ShiftsAndRotations, Squeezes, Warps

BILINEAR = InterpolationMode.BILINEAR


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 20, 33)])
def test_the_45_views_match_torchvision(shape):
    # Zero padding, because one combined resampling keeps pixels that a separate shift would crop.
    images = transforms.pad(torch.rand(2, *shape), 3)
    views = ShiftsAndRotations()
    expected = [
        transforms.rotate(
            transforms.affine(images, 0, [view["right"], view["down"]], 1, [0]), view["angle"], BILINEAR
        )
        for view in views.views
    ]
    assert {(view["right"], view["down"]) for view in views.views} == {
        *((step, 0) for step in range(-2, 3)),
        *((0, step) for step in range(-2, 3)),
    }
    assert len(expected) == 45
    torch.testing.assert_close(views(images), torch.stack(expected, dim=1), atol=1e-4, rtol=0)


def test_flip_and_zoom_match_torchvision():
    images = torch.rand(2, 3, 12, 16)
    flipped, zoomed = Warps([{"flip": True}, {"zoom": 1.25}])(images).unbind(1)
    torch.testing.assert_close(flipped, images.flip(-1))
    torch.testing.assert_close(zoomed, transforms.affine(images, 0, [0, 0], 1.25, [0], BILINEAR))


def test_blur_is_binomial():
    impulse = transforms.pad(torch.ones(1, 1, 1, 1), 2)
    taps = torch.tensor([0, 0.25, 0.5, 0.25, 0])
    torch.testing.assert_close(Warps([{"blur": 1}])(impulse)[0, 0, 0], taps.outer(taps))


def test_jitter_is_uniform_and_independent_for_every_image_and_view():
    ramp = torch.linspace(0, 1, 21).expand(200, 1, 21, 21)
    rotated = Warps([{}, {}], jitter=5)(ramp, range(200))[:, :, 0]
    angles = torch.atan2(
        rotated[..., 9, 10] - rotated[..., 11, 10], rotated[..., 10, 11] - rotated[..., 10, 9]
    ).rad2deg()
    assert 4.8 < angles.abs().max() <= 5.01
    assert angles.std() == pytest.approx(10 / 12**0.5, rel=0.1)
    assert torch.corrcoef(angles.T)[0, 1].abs() < 0.2


def test_seeded_views_do_not_depend_on_the_batch():
    images, views = torch.rand(3, 1, 8, 8), Warps([{"noise": 0.1}, {"angle": 9}], jitter=5, shift_jitter=1)
    torch.testing.assert_close(views(images, [7, 8, 9])[1:], views(images[1:], [8, 9]))


view_strategy = st.fixed_dictionaries(
    {},
    optional={
        "right": st.floats(-9, 9),
        "angle": st.floats(-360, 360),
        "zoom": st.floats(0.2, 5),
        "flip": st.booleans(),
        "blur": st.floats(0, 1),
        "noise": st.floats(0, 1),
    },
)


@given(st.lists(view_strategy, min_size=1, max_size=3), st.tuples(*[st.integers(1, 5)] * 4))
def test_views_stay_in_range_and_depend_only_on_their_own_image(views, shape):
    images, seeds, warps = torch.rand(shape), range(shape[0]), Warps(views, 5, 1, 0.1)
    warped = warps(images, seeds)
    assert warped.shape == (shape[0], len(views), *shape[1:])
    assert 0 <= warped.min() <= warped.max() <= 1
    torch.testing.assert_close(warps(images[-1:], seeds[-1:]), warped[-1:], atol=1e-4, rtol=0)


def test_traceable_views_have_the_distribution_of_seeded_ones():
    images = torch.rand(1, 1, 8, 12).expand(2000, -1, -1, -1)
    warps = Warps([{"flip": True, "noise": 0.1}, {"angle": 9, "blur": 1}], 5, 1, 0.1)
    expected, actual = warps(images, range(2000)), warps.forward_traceable(images)
    torch.testing.assert_close(torch.std_mean(actual, 0), torch.std_mean(expected, 0), atol=0.03, rtol=0)


def test_views_are_differentiable():
    views = Warps([{"angle": 20, "right": 1}, {"blur": 0.5}], jitter=5).double()
    assert torch.autograd.gradcheck(lambda x: views(x, [0]), torch.rand(1, 1, 5, 6).double().requires_grad_())


@pytest.mark.parametrize("window", [2, 3])
def test_squeezes_match_scipy(window):
    images = torch.rand(1, 1, 9, 9)
    rounded, filtered = Squeezes(bits=1, window=window)(images)[0, :, 0]
    torch.testing.assert_close(rounded, images[0, 0].round())
    torch.testing.assert_close(filtered, torch.from_numpy(median_filter(images[0, 0], window, mode="mirror")))
