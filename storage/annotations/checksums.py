"""The checksums that an export records of the model's masks, by which an import recognises unedited ones."""

import zlib

import numpy as np

CHECKSUMS_KEY = "unsal_checksums"  # in COCO's `info`: the checksums by `file_name`
PHOTO_KEY, CHECKSUM_KEY = "photo", "unsal_checksum"  # in a Label Studio task's `data`, and in the YOLO index
YOLO_INDEX_FILENAME = "unsal-index.json"  # those two keys, by the stem of the label file


def compute_mask_checksum(mask: np.ndarray) -> str:
    """Return the CRC-32 of a boolean mask (H, W), in hexadecimal."""
    return f"{zlib.crc32(np.packbits(mask).data):08x}"
