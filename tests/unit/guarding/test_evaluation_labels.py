import pytest
import torch

from pixward.errors import PixwardError
from pixward_lab.guarding.evaluation.labels import assign_labels

NUMBERS = sorted(map(str, range(12)))


@pytest.mark.parametrize(
    ("data_names", "model_names", "class_count", "expected", "method"),
    [
        (["Great_dane", "tench"], ["tench, Tinca tinca", "cat", "great Dane"], 3, [2, 0], "class names"),
        (["cat", "dog"], ["dog", "cat"], 2, [1, 0], "class names"),
        (["cat", "dog"], ["LABEL_0", "LABEL_1"], 2, [0, 1], "sorted order"),
        (["n01440764", "n02102040"], None, 1000, [0, 217], "synset"),
        (["3", "7"], None, 10, [3, 7], "class indices"),
        (NUMBERS, None, 12, [*map(int, NUMBERS)], "class indices"),
        (NUMBERS, None, 12, [*range(12)], "sorted order"),
        ([], None, 3, [2, 1], "predictions"),
    ],
)
def test_directory_names_map_to_class_indices(data_names, model_names, class_count, expected, method):
    logits = torch.eye(class_count)[expected]
    labels, note = assign_labels(range(len(expected)), data_names, model_names, logits)
    assert labels.tolist() == expected
    assert method in note


@pytest.mark.parametrize(
    ("class_count", "message"), [(2, "Clean accuracy is 50.0%"), (3, "2 classes and the model 3")]
)
def test_wrong_mapping_is_refused(class_count, message):
    with pytest.raises(PixwardError, match=message):
        assign_labels([0, 1], ["cat", "dog"], None, torch.eye(class_count)[[0, 0]])
