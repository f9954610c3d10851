import torch

from pixward.detection.memory import FlaggedImageMemory
from pixward.images.tensors import quantize


def create_mask(images, value):
    return torch.full([len(images)], value)


def test_near_duplicates_are_flagged_and_other_images_are_not(digits):
    memory, (stored, others) = FlaggedImageMemory(100), digits[0].chunk(2)
    memory.update(stored, create_mask(stored, True))
    copies = quantize(stored + 8 / 255 * torch.randn_like(stored).sign())
    assert memory.update(copies, create_mask(copies, False)).all()
    assert not memory.update(others, create_mask(others, False)).any()


def test_copies_within_one_batch_are_flagged_together_and_stored_once(digits):
    memory, images = FlaggedImageMemory(100), digits[0][[0, 0, 0, 1]]
    assert memory.update(images, torch.tensor([False, True, True, False])).tolist() == [True] * 3 + [False]
    assert len(memory) == 1


def test_oldest_image_is_evicted(digits):
    memory, images = FlaggedImageMemory(2), digits[0][:3]
    memory.update(images, create_mask(images, True))
    assert memory.update(images, create_mask(images, False)).tolist() == [False, True, True]


def test_low_contrast_images_do_not_all_match():
    memory, images = FlaggedImageMemory(2), 0.9 + 0.02 * torch.randn(2, 1, 16, 16)
    assert memory.update(images, torch.tensor([True, False])).tolist() == [True, False]
