import cv2
import numpy as np
import pytest
import torch

from unsal.flows.runtime.errors import describe_error


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: np.empty(2**60, np.uint8),
        lambda: cv2.resize(np.zeros((1, 1)), (2**28, 2**28)),
    ],
)
def test_a_failed_allocation_is_one_line(allocate):
    with pytest.raises((RuntimeError, MemoryError, cv2.error)) as exception_info:
        allocate()
    assert describe_error(exception_info.value) == "Out of memory: free some, and the same command resumes from here"


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nSee documentation"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GB)"),
    ],
)
def test_a_failed_gpu_allocation_suggests_the_cpu(error):
    assert describe_error(error).startswith("Out of GPU memory: free some or choose device cpu")


def test_another_torch_error_keeps_its_traceback():
    with pytest.raises(RuntimeError) as exception_info:
        torch.ones(2) @ torch.ones(3)
    assert describe_error(exception_info.value) is None
