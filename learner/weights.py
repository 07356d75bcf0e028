"""Safetensors files with metadata, and pretrained backbones from timm."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save

from unsal.learner.errors import LearnerError

# Commits on huggingface.co. Any other backbone stays at the revision of its first download.
REVISIONS = {
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "vit_small_patch14_reg4_dinov2.lvd142m": "c04b5193082a8d5b0c4856c7937384a48136c5de",
    "vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], metadata: dict[str, str]) -> None:
    """Write a safetensors file atomically."""
    temporary = path.with_suffix(".partial")
    # safetensors' own writer leaves files behind when it is killed, and hides the system's error when it fails.
    temporary.write_bytes(
        save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, metadata)
    )
    temporary.replace(path)


def read_metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "pt") as file:
        return file.metadata() or {}


def get_normalisation(backbone: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the RGB mean and standard deviation with which timm's `backbone` was pretrained."""
    import timm

    config = timm.get_pretrained_cfg(backbone)
    assert config
    return tuple(config.mean), tuple(config.std)


def download_weights(backbone: str) -> str:
    """Return the path of the published weights of `backbone`. No request is made once they are cached."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    download = partial(hf_hub_download, f"timm/{backbone}", "model.safetensors", revision=REVISIONS.get(backbone))
    try:
        return download(local_files_only=True)
    except LocalEntryNotFoundError:
        return download()


def create_backbone(name: str, *, pretrained: bool | Path, setting: str = "weights", **options: Any) -> Any:
    """Create a timm model with its published weights (True), those of a local file, or random ones (False).

    Raises LearnerError, which names `setting`, if the weights cannot be loaded.
    """
    import timm

    try:
        overlay = {"file": download_weights(name) if pretrained is True else str(pretrained)} if pretrained else None
        return timm.create_model(name, pretrained=bool(pretrained), pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # the hub, timm and safetensors each have errors of their own
        cause = str(error).strip().partition("\n")[0][:200]
        raise LearnerError(
            f"Cannot load the weights of {name} ({cause}). "
            f"Download its model.safetensors and give --set {setting}=FILE"
            + (", or choose another with --set backbone=NAME" if setting == "weights" else "")
        ) from error
