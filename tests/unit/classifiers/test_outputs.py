from types import SimpleNamespace

import pytest
import torch

from pixward import PixwardError
from pixward.classifiers.outputs import to_logits

LOGITS = torch.arange(6.0).view(2, 3)
FEATURES = torch.ones(2, 7)


@pytest.mark.parametrize(
    "output",
    [
        LOGITS,
        LOGITS[..., None, None],
        (LOGITS, FEATURES),
        (torch.tensor(0.5), LOGITS),
        {"features": FEATURES, "logits": LOGITS},
        {"aux": FEATURES, "out": LOGITS},
        {"classes": LOGITS},
        SimpleNamespace(logits=LOGITS, hidden_states=FEATURES),
    ],
)
def test_logits_are_extracted(output):
    assert torch.equal(to_logits(output), LOGITS)


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_single_logit_keeps_its_probability(shape):
    logit = torch.tensor([-2.0, 0.0, 3.0])
    torch.testing.assert_close(to_logits(logit.view(shape)).softmax(1)[:, 1], logit.sigmoid())


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"a": LOGITS, "b": FEATURES}, r"\['a', 'b'\]"),
        (LOGITS.argmax(1), "int64"),
        (torch.ones(2, 3, 4, 4), r"\(2, 3, 4, 4\)"),
        (None, "NoneType"),
    ],
)
def test_ambiguous_or_invalid_output_is_rejected(output, message):
    with pytest.raises(PixwardError, match=message):
        to_logits(output)
