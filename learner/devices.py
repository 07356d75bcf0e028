"""Device selection, mixed precision, and transfers to a device."""

import logging
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch

from unsal.learner.errors import LearnerError


@cache
def is_cuda_usable() -> bool:
    """Return whether a kernel runs: torch also reports cards as available for which its build has no code."""
    with warnings.catch_warnings(action="ignore"):  # the log line replaces torch's warnings about the card
        if not torch.cuda.is_available():
            return False
        try:
            return bool(torch.ones(1, device="cuda").add_(1).item())
        except (RuntimeError, AssertionError) as error:
            cause = str(error).strip().partition("\n")[0]
            logging.getLogger("unsal").warning("torch %s cannot use the NVIDIA GPU: %s", torch.__version__, cause)
            return False


def list_devices() -> list[str]:
    """Return the usable device types, fastest first."""
    is_usable = {"cuda": is_cuda_usable(), "mps": torch.backends.mps.is_available(), "cpu": True}
    return [name for name in is_usable if is_usable[name]]


def select_device(name: str = "auto") -> torch.device:
    """Return the device `name`, or the fastest for "auto". Raises LearnerError if it is not usable."""
    if name == "cpu":
        return torch.device(name)
    available = list_devices()
    if name not in ("auto", *available):
        raise LearnerError(f"This machine has no device {name!r}: choose from auto, {', '.join(available)}")
    return torch.device(available[0] if name == "auto" else name)


@cache
def supports_bf16(device_type: str) -> bool:
    """Return whether the hardware has bf16 instructions. Emulation is several times slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def use_mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Return a bf16 autocast context. It is disabled during export, since an exported model may run anywhere."""
    enabled = not torch.compiler.is_exporting() and supports_bf16(device.type)
    return torch.autocast(device.type, torch.bfloat16) if enabled else nullcontext()


def get_free_bytes(device: torch.device) -> int:
    """Return the memory that torch can still allocate on a CUDA device."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def upload_array(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return `array` on `device`. A copy to a GPU goes through pinned memory, so the host does not wait for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def get_constant(values: tuple[tuple[float, ...], ...], device: torch.device) -> torch.Tensor:
    """Return `values` as a float32 matrix on `device`, copied there only once. Do not modify it."""
    create = _create_constant.__wrapped__ if torch.compiler.is_exporting() else _create_constant
    return create(values, device)


@cache
def _create_constant(values: tuple[tuple[float, ...], ...], device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)
