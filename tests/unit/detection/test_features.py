import pytest
import torch

from pixward.detection import Agreement, NoiseLevels, RankedLogProbabilities, SoftmaxShift


@pytest.mark.parametrize(("features", "width"), [(RankedLogProbabilities(3), 15), (Agreement(), 10)])
def test_features_are_invariant_to_class_order_and_logit_offset(features, width):
    logits = torch.randn(4, 5, 10)
    assert features(logits).shape == (4, width)
    torch.testing.assert_close(
        features(logits), features(logits[:, :, torch.randperm(10)] + 7), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("scale", [1, 12])
def test_softmax_shift_in_float32_matches_float64_for_confident_logits(scale):
    logits = scale * torch.eye(10)[:8, None] + torch.randn(8, 3, 10)
    probabilities = logits.double().softmax(2)
    expected = (probabilities[:, 1:] - probabilities[:, :1]).abs().sum(2).amax(1, keepdim=True).log()
    torch.testing.assert_close(SoftmaxShift()(logits), expected.float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(1, 9, 7), (3, 16, 16), (3, 2, 3)])
def test_every_noise_level_rises_with_noise(shape):
    images = torch.full([32, *shape], 0.5)
    levels = [NoiseLevels()(images + std * torch.randn_like(images)).mean(0) for std in (0, 0.01, 0.04)]
    assert (torch.stack(levels).diff(dim=0) > 0.5).all()
