import copy

import pytest
import torch
from sklearn.metrics import roc_auc_score

from pixward import PixwardError
from pixward.detection import (
    ExtraClassDetector,
    ViewDetector,
    Warps,
    compute_threshold,
)
from pixward.metrics import compute_auroc
from pixward.runtime.cache import Cache


@pytest.fixture
def detector(digit_classifier):
    return ViewDetector(copy.deepcopy(digit_classifier), (1, 28, 28), Warps([{"angle": 20}], jitter=5)).eval()


def test_threshold_bounds_the_false_positive_rate():
    scores = torch.arange(99.0)
    assert compute_threshold(scores, 0.05) == 94  # 5 of a new score's 100 possible ranks are higher
    assert compute_threshold(scores, 0.01) == 98
    with pytest.raises(PixwardError, match="needs 99 held-out"):
        compute_threshold(scores[:98], 0.01)


def test_auroc_matches_scikit_learn_on_large_and_tied_scores():
    scores, is_positive = 100 * torch.randint(9, [200]).float(), torch.rand(200) < 0.3
    assert compute_auroc(scores[~is_positive], scores[is_positive]) == pytest.approx(
        roc_auc_score(is_positive, scores)
    )


def test_extra_class_detector_is_initialized_from_the_classifier(digit_classifier, digits):
    logits, _ = ExtraClassDetector(copy.deepcopy(digit_classifier), (1, 28, 28)).eval()(digits[0])
    torch.testing.assert_close(logits, digit_classifier(digits[0]))


def test_cached_view_logits_are_reused_but_never_stale(detector, digits, tmp_path):
    cache, images, calls = Cache(tmp_path), digits[0][:4], []
    detector.classifier.register_forward_hook(lambda *_: calls.append(1))
    first = detector.get_cached_observations(images, cache, 0)
    assert torch.equal(detector.get_cached_observations(images, cache, 0), first)
    assert len(calls) == 1

    next(cache.directory.iterdir()).write_bytes(b"corrupt")
    assert torch.equal(detector.get_cached_observations(images, cache, 0), first)
    assert not torch.equal(detector.get_cached_observations(images, cache, 1), first)
    detector.classifier[-1].bias += 1
    torch.testing.assert_close(detector.get_cached_observations(images, cache, 0), first + 1)
    detector.views = Warps([{"angle": 20}], jitter=6)
    assert not torch.allclose(detector.get_cached_observations(images, cache, 0), first + 1)
