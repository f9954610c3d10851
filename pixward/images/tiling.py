"""Run a local operation on a large image tile by tile, so that its temporaries stay small."""

__lazy_modules__ = ["threadpoolctl"]

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from typing import Any

import threadpoolctl
import torch
from torch import Tensor

_TILE_SIZE = 512
_MAX_THREAD_COUNT = 8  # more would only wait for the GIL


def run_in_tiles(operation: Callable[..., Tensor], *images: Tensor, margin: int, stride: int = 1) -> Tensor:
    """Compute `operation(0, *images)`, whose output pixels depend on no input further away than `margin`.

    The operation's first argument is the tile index. The other images have the first one's size or half of
    it. The result is `stride` times smaller and float32, or with `stride=1` has the first image's dtype.
    """
    batch_size, channels, height, width = images[0].shape
    if height * width <= (_TILE_SIZE + 2 * margin) ** 2 or torch.is_grad_enabled():
        return operation(0, *images)
    dtype = images[0].dtype if stride == 1 else torch.float32
    result = images[0].new_empty(batch_size, channels, height // stride, width // stride, dtype=dtype)

    @torch.inference_mode()
    def compute_tile(index: int, corner: tuple[int, int]) -> None:
        top, left = corner
        top_margin, left_margin = min(top, margin), min(left, margin)
        box = top - top_margin, top + _TILE_SIZE + margin, left - left_margin, left + _TILE_SIZE + margin
        output = operation(
            index, *(_crop_feature_map(image, height // image.shape[2], *box) for image in images)
        )
        tile = _crop_feature_map(
            output, stride, top_margin, top_margin + _TILE_SIZE, left_margin, left_margin + _TILE_SIZE
        )
        _crop_feature_map(result, stride, top, top + _TILE_SIZE, left, left + _TILE_SIZE).copy_(tile)

    # A tile's operations are too short for intra-op parallelism, so each thread takes whole tiles.
    corners = list(product(range(0, height, _TILE_SIZE), range(0, width, _TILE_SIZE)))
    thread_count = min(torch.get_num_threads(), _MAX_THREAD_COUNT)
    with ThreadPoolExecutor(thread_count, initializer=_disable_intra_op_threads) as pool:
        list((pool.map if result.is_cpu else map)(compute_tile, range(len(corners)), corners))
    return result


def _disable_intra_op_threads() -> None:
    """For the calling thread only. `torch.set_num_threads` would change the whole process."""
    torch.get_num_threads()  # its first call in a thread sets that thread's count
    _get_openmp_controller().limit(limits=1)


@cache
def _get_openmp_controller() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="openmp")


def _crop_feature_map(images: Tensor, stride: int, top: int, bottom: int, left: int, right: int) -> Tensor:
    return images[:, :, top // stride : bottom // stride, left // stride : right // stride]
