import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.frames import TEMPLE

from pixward import PixwardError, Sanitizer
from pixward.filters import JPEG
from pixward.hiding import LSB, select_other_class_indices
from pixward.images.tensors import from_uint8, quantize, resize_to_square, to_uint8
from pixward.metrics import compute_correlation, compute_psnr, compute_unit_length_psnr


def test_lsb_stores_high_bits_of_secret():
    cover, secret = (
        from_uint8(torch.tensor([byte], dtype=torch.uint8)) for byte in (0b1010_0110, 0b1100_0011)
    )
    container = LSB().hide(cover, secret)
    assert to_uint8(container) == 0b1010_1100
    assert to_uint8(LSB().reveal(container)) == 0b1100_0000


@given(st.integers(1, 7))
def test_lsb_errors_are_bounded(bits):
    covers, secrets = quantize(torch.rand(2, 2, 3, 8, 8))
    containers = LSB(bits).hide(covers, secrets)
    assert (containers - covers).abs().max() * 255 < 2**bits - 0.5
    assert (LSB(bits).reveal(containers) - secrets).abs().max() * 255 < 2 ** (8 - bits) - 0.5


def test_secrets_come_from_another_class():
    labels = torch.tensor([0, 0, 0, 1, 1, 2, 0])
    assert (labels[select_other_class_indices(labels, torch.arange(7))] != labels).all()


def test_metrics_have_known_values():
    images = torch.rand(2, 1, 8, 8)
    torch.testing.assert_close(compute_psnr(images, images + 0.1), torch.full([2], 20.0))
    torch.testing.assert_close(compute_correlation(images, 1 - 3 * images), -torch.ones(2))
    assert (compute_correlation(images, torch.zeros_like(images)) == 0).all()
    assert (compute_unit_length_psnr(images, images / 2) == 100).all()  # the paper's scale ignores brightness


def test_jpeg_is_lossy_with_straight_through_gradients():
    images = torch.rand(1, 3, 16, 16, requires_grad=True)
    assert compute_psnr(JPEG(20)(images), images) < compute_psnr(JPEG(90)(images), images) < 40
    assert (torch.autograd.grad(JPEG()(images).sum(), images)[0] == 1).all()


def test_shipped_vae_preserves_cover_and_destroys_secret(digits):
    covers, labels = quantize(resize_to_square(digits[0], 32)), digits[1]
    secrets, unrelated = (
        covers[select_other_class_indices(labels, torch.arange(64).roll(shift))] for shift in (1, 30)
    )
    containers = LSB().hide(covers, secrets)
    sanitized = Sanitizer.load("mnist")(containers)
    revealed = LSB().reveal(sanitized)
    assert compute_correlation(LSB().reveal(containers), secrets).mean() > 0.99
    assert (
        compute_correlation(revealed, secrets).mean() < compute_correlation(revealed, unrelated).mean() + 0.1
    )
    assert compute_psnr(sanitized, covers).mean() > 28


@pytest.mark.parametrize(("name", "channels"), [("mnist", 1), ("cifar10", 3)])
@pytest.mark.parametrize("size", [(32, 32), (1, 1), (37, 50)])
def test_vae_accepts_any_size_and_is_batch_independent(name, channels, size, sample_images):
    sanitizer, images = Sanitizer.load(name).train(), sample_images(3, channels, *size)
    batched, single = sanitizer(images), sanitizer(images[:1])
    assert batched.shape == images.shape
    # Kernels may sum in another order for another batch size, which can change a pixel's rounding.
    assert (batched[:1] - single).abs().sum() <= 2.01 / 255


def test_wrong_channel_count_is_refused():
    with pytest.raises(PixwardError, match="1-channel"):
        Sanitizer.load("mnist")(torch.rand(1, 3, 8, 8))


@pytest.mark.parametrize("channels", [1, 3])
def test_photo_sanitizer_keeps_geometry_unless_asked(channels):
    images = from_uint8(torch.tensor(TEMPLE[100:356, :256, :channels])).permute(2, 0, 1).expand(2, -1, -1, -1)
    kept, warped = Sanitizer.load()(images), Sanitizer.load(keep_geometry=False)(images)
    assert torch.equal(kept, quantize(kept))
    assert not torch.equal(kept[0], kept[1])
    assert compute_psnr(warped, images).max() < 28 < 32 < compute_psnr(kept, images).min()


@pytest.mark.parametrize("options", [{"strength": "strong"}, {"strength": "max"}, {"keep_geometry": False}])
def test_unsupported_option_is_refused(options):
    with pytest.raises(PixwardError, match=f"{next(iter(options))} must be"):
        Sanitizer.load("mnist", **options)
