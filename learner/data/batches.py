"""Batches of tensors, and their resizing."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

PIXEL_DIMS = (1, 2, 3)  # reducing these gives one value per photo

type Batch = dict[str, Tensor]


def resize(images: Tensor, size: int | Sequence[int]) -> Tensor:
    """Resize (photo, channel, y, x) bilinearly. Downsampling to an integer `size` is antialiased."""
    if isinstance(size, int) and images.shape[-2:] == (size, size):
        return images
    is_downsampling = isinstance(size, int) and size < images.shape[-1]
    return functional.interpolate(images, size=size, mode="bilinear", antialias=is_downsampling)


def average_pool(maps: Tensor, size: int) -> Tensor:
    """Average `maps` over `size` x `size` cells. MPS supports only sizes that divide the input's."""
    return functional.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, size).to(maps.device)
