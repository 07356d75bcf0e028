"""The quality levels of prediction, which trade time for detail. This does not import torch."""

from typing import Literal

Quality = Literal["fast", "balanced", "best"]
DEFAULT_QUALITY: Quality = "balanced"
