"""The check that a photo or map has the aspect ratio of its true mask."""

from pathlib import Path

from unsal.storage.images.files import UnsuitableImage, read_image_size

ASPECT_RATIO_TOLERANCE = 0.03  # covers sides that were rounded to a multiple of a network's stride


def check_aspect_ratio(path: Path, mask_path: Path) -> None:
    """Raise `UnsuitableImage` unless the photo or map at `path` is as large as its mask, or a scaled version of it."""
    size, mask_size = read_image_size(path), read_image_size(mask_path)
    if not have_same_aspect_ratio(size, mask_size):
        cause = "transposed" if size == mask_size[::-1] else "of another aspect ratio"
        mask_description = f"its mask {mask_path} is {mask_size[1]} x {mask_size[0]} ({cause})"
        raise UnsuitableImage(f"{path} is {size[1]} x {size[0]} pixels, but {mask_description}")


def have_same_aspect_ratio(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Compare two (height, width) pairs, allowing for rounding of the smaller one's sides."""
    if first == second[::-1]:
        return first == second
    (height, width), (large_height, large_width) = sorted([first, second], key=sum)
    error = abs(height * large_width - width * large_height)
    return error <= max(ASPECT_RATIO_TOLERANCE * height * large_width, large_height, large_width)
