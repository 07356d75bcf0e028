"""Export of a model as one self-contained ONNX file, for photos of any size."""

import warnings
from pathlib import Path

import torch
from onnxscript import ir
from torch import Tensor, nn
from torch.nn import functional

from unsal.learner.data.batches import resize
from unsal.learner.errors import LearnerError
from unsal.learner.model import Model, predict_squares

OPSET = 18  # the first whose Resize antialiases
MAX_BYTES = 2**31  # of a protobuf


class _PredictionGraph(nn.Module):
    """`Model.predict` for one photo, in tensor operations only."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.grid_size = model.network, model.grid_size

    def forward(self, photo: Tensor) -> tuple[Tensor, ...]:
        pixels = photo.permute(2, 0, 1)[None].float()
        square = _resize_to_grid(pixels, self.grid_size) / 255
        logits, coarse, confidence = predict_squares(self.network, {"photo": square})
        outputs = self.network.upsample_map(coarse, pixels)[0, 0], confidence[0]
        if self.network.config.task != "segmentation":
            return outputs
        return *outputs, resize(logits, pixels.shape[-2:])[0].argmax(dim=0).to(torch.uint8)


def write_onnx(model: Model, path: Path) -> None:
    """Input `photo`: RGB uint8 (height, width, 3). Outputs `map`: float32 (height, width), and `confidence`."""
    if model.network.weight_bytes >= MAX_BYTES:
        raise LearnerError(f"{model.network.config.backbone} is too large for one ONNX file, which holds 2 GiB")
    example = torch.zeros(model.grid_size + 5, model.grid_size + 9, 3, dtype=torch.uint8, device=model.network.device)
    with warnings.catch_warnings(action="ignore"):  # they concern the exporter's internals
        program = torch.onnx.export(
            _PredictionGraph(model).eval(),
            (example,),
            input_names=["photo"],
            output_names=[
                "map",
                "confidence",
                *(["classes"] if model.network.config.task == "segmentation" else []),
            ],
            dynamic_shapes=({0: "height", 1: "width"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
        if node.op_type == "Resize" and node.attributes.get_int("antialias"):
            # At the border, Pillow and torch drop the weights that fall outside. ONNX would repeat the last pixel.
            node.attributes.add(ir.AttrInt64("exclude_outside", 1))
    ir.save(program.model, path, format="protobuf")


def _resize_to_grid(photo: Tensor, grid_size: int) -> Tensor:
    """Match `resize_to_grid`: resize the width and then the height, rounding to integers after each."""
    for size in ((photo.shape[-2], grid_size), (grid_size, grid_size)):
        photo = (functional.interpolate(photo, size, mode="bilinear", antialias=True) + 0.5).floor()
    return photo
