"""Four handcrafted saliency methods: `rbd`, `dsr`, `mc` and `hs`. The module `labellers` registers and runs them."""

from unsal.handcrafted.labellers import LABELLERS, MAPS_VERSION, compute_saliency_maps
from unsal.handcrafted.scene import WORKING_SIZE

__all__ = ["LABELLERS", "MAPS_VERSION", "WORKING_SIZE", "compute_saliency_maps"]
