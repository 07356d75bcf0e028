"""The run-length encoding of Label Studio's brush regions: a bit stream of RGBA samples, as a list of bytes.

The header has the sample count (32 bits), the bits per sample (5) and four widths of a length field (4 each). A run
has a repetition flag (1 bit), the index of its width (2), its length, and one sample if repeated or else all of them.
Widths and lengths are stored minus one.
"""

import io
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_CHANNEL_COUNT = 4
_SAMPLE_BITS = 8
_LENGTH_BITS = (3, 4, 8, 16)
_MAX_RUN_LENGTH = 2 ** _LENGTH_BITS[-1]


def encode_brush(mask: np.ndarray) -> list[int]:
    """Encode a boolean mask (H, W), with 255 in every channel of the foreground."""
    pixels = mask.ravel()
    fields = [f"{pixels.size * _CHANNEL_COUNT:032b}{_SAMPLE_BITS - 1:05b}"]
    fields += [f"{bit_count - 1:04b}" for bit_count in _LENGTH_BITS]
    boundaries = np.flatnonzero(pixels[1:] != pixels[:-1]) + 1
    for start, stop in pairwise([0, *boundaries.tolist(), pixels.size]):
        sample = ("1" if pixels[start] else "0") * _SAMPLE_BITS
        for remaining in range((stop - start) * _CHANNEL_COUNT, 0, -_MAX_RUN_LENGTH):
            fields.append(f"111{min(remaining, _MAX_RUN_LENGTH) - 1:016b}{sample}")  # repeated, in the widest field
    return np.packbits(np.frombuffer("".join(fields).encode(), np.uint8) == ord("1")).tolist()


def decode_brush(encoded: Sequence[int], shape: tuple[int, int]) -> np.ndarray:
    """Return bool of `shape`: where alpha exceeds half its maximum. Raises ValueError if `encoded` is invalid."""
    stream = io.BytesIO((np.unpackbits(np.frombuffer(bytes(list(encoded)), np.uint8)) + ord("0")).tobytes())

    def read_integer(bit_count: int) -> int:
        if len(bits := stream.read(bit_count)) < bit_count:
            raise ValueError("a brush region is truncated")
        return int(bits, 2)

    samples = np.zeros(shape[0] * shape[1] * _CHANNEL_COUNT, np.uint8)
    if (read_integer(32), read_integer(5) + 1) != (samples.size, _SAMPLE_BITS):
        raise ValueError(f"a brush region is not an RGBA image of {shape[1]} x {shape[0]} pixels")
    length_bits = [read_integer(4) + 1 for _ in _LENGTH_BITS]
    start = 0
    while start < samples.size:
        is_repeated, length = read_integer(1), read_integer(length_bits[read_integer(2)]) + 1
        samples[start : start + length] = [read_integer(_SAMPLE_BITS) for _ in range(1 if is_repeated else length)]
        start += length
    alpha = samples.reshape(*shape, _CHANNEL_COUNT)[..., -1]
    return alpha > alpha.max() // 2
