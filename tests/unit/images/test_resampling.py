import torch
from torch.nn import functional as F

from pixward.images.resampling import box_blur, downsample_2x, upsample_2x


def test_filters_match_torch():
    images = torch.rand(2, 3, 10, 14)
    torch.testing.assert_close(upsample_2x(images), F.interpolate(images, scale_factor=2, mode="bilinear"))
    torch.testing.assert_close(downsample_2x(images), F.avg_pool2d(images, 2))
    torch.testing.assert_close(box_blur(images, 3)[..., 1:-1, 1:-1], F.avg_pool2d(images, 3, 1))
