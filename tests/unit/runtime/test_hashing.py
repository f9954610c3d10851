import sys

import pytest
import torch
from torch import nn

from pixward.runtime import hashing
from pixward.runtime.hashing import compute_code_digest, compute_digest, compute_source_digest


class Scale(nn.Module):
    """Keeps its argument where neither `repr` nor the state dict shows it."""

    def __init__(self, storage, factor):
        super().__init__()
        match storage:
            case "attribute":
                self.factor = factor
            case "buffer":
                self.register_buffer("factor", torch.tensor(factor), persistent=False)
            case "closure":
                self.scale = lambda images: images * factor
            case "cycle":
                self.settings = {"factor": factor, "forward": self.forward}


@pytest.mark.parametrize("storage", ["attribute", "buffer", "closure", "cycle"])
def test_module_digest_covers_constructor_arguments(storage):
    first, same, other = (compute_digest(nn.Sequential(Scale(storage, factor))) for factor in (1.0, 1.0, 2.0))
    assert first == same != other


def test_digest_distinguishes_nesting_and_types():
    values = [
        [1, [2]],
        [[1], 2],
        (1, [2]),
        "1",
        1,
        1.0,
        b"1",
        torch.ones(1),
        torch.ones(1, 1),
        torch.ones(1).double(),
    ]
    assert len({compute_digest(value) for value in values}) == len(values)


def test_source_digest_ignores_comments_and_docstrings(tmp_path, monkeypatch):
    module = type(sys)("edited")
    module.__file__ = str(tmp_path / "edited.py")
    monkeypatch.setitem(sys.modules, "edited", module)
    digests = []
    for source in [
        "class Net: width = 1",
        '"""Text."""\nclass Net:\n    "Text."\n    width = 1  # text',
        "class Net: width = 2",
    ]:
        (tmp_path / "edited.py").write_text(source)
        digests.append(compute_source_digest.__wrapped__("edited"))
    assert digests[0] == digests[1] != digests[2]


def test_code_digest_covers_new_subpackages(tmp_path, monkeypatch):
    (subpackage := tmp_path / "sample_package" / "new").mkdir(parents=True)
    (subpackage.parent / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(hashing, "_FINGERPRINTED_PACKAGES", ["sample_package"])
    before = compute_code_digest.__wrapped__()
    (subpackage / "module.py").write_text("width = 1")
    assert compute_code_digest.__wrapped__() != before
