"""A bounded memory of flagged images, which makes resubmitting a near-duplicate useless."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pixward.errors import validate_range

_THUMBNAIL_SIDE = 16
_RELATIVE_RADIUS = 0.1  # of the thumbnail's standard deviation, so that low-contrast images do not all match
_MIN_RADIUS = 1 / 255


class FlaggedImageMemory:
    """Holds a 16 × 16 gray thumbnail of each of the last `capacity` flagged images, 1 kB each.

    An image is a near-duplicate if the RMS difference between the thumbnails is within the radius.
    """

    def __init__(self, capacity: int) -> None:
        validate_range("memory_size", capacity, 1)
        self._thumbnails = torch.empty(capacity, _THUMBNAIL_SIDE**2)
        self._added_count = 0

    def __len__(self) -> int:
        return min(self._added_count, len(self._thumbnails))

    def update(self, images: Tensor, flagged: Tensor) -> Tensor:
        """Store the `flagged` images, and return `flagged` with the near-duplicates of stored ones added."""
        thumbnails = F.adaptive_avg_pool2d(images.mean(1), _THUMBNAIL_SIDE).flatten(1).float().cpu()
        is_duplicate = self._find_matches(thumbnails)  # before this batch evicts anything
        for thumbnail in thumbnails[flagged.cpu() & ~is_duplicate]:
            if not self._find_matches(thumbnail[None]):  # copies of one image must not evict the others
                index, self._added_count = self._added_count, self._added_count + 1
                self._thumbnails[index % len(self._thumbnails)] = thumbnail
                is_duplicate |= _find_near_duplicates(thumbnails, thumbnail[None])
        return flagged | is_duplicate.to(flagged.device)

    def _find_matches(self, thumbnails: Tensor) -> Tensor:
        return _find_near_duplicates(thumbnails, self._thumbnails[: len(self)])


def _find_near_duplicates(thumbnails: Tensor, references: Tensor) -> Tensor:
    radii = (_RELATIVE_RADIUS * thumbnails.std(1, keepdim=True)).clamp_min(_MIN_RADIUS)
    distances = torch.cdist(thumbnails, references, compute_mode="donot_use_mm_for_euclid_dist")
    return (distances <= radii * _THUMBNAIL_SIDE).any(1)
