from dataclasses import astuple
from pathlib import Path

import numpy as np
import onnx
import pytest
import skimage.data
import torch

from unsal.learner import devices, onnx_export
from unsal.learner.data.grid import resize_to_grid
from unsal.learner.errors import LearnerError
from unsal.learner.model import Model
from unsal.learner.networks import NetworkConfig, build_network
from unsal.learner.onnx_model import OnnxModel
from unsal.learner.postprocessing import MeanFieldConfig

pytestmark = pytest.mark.integration

CONFIGS = {
    "probe": NetworkConfig("probe", "test_vit", 64, snap=False),
    "tuned": NetworkConfig("tuned", "test_vit", 64),
    "deeplab": NetworkConfig("deeplab", "test_resnet", 64, revision=2),
}
GRID_SIZE = 80
COFFEE = skimage.data.coffee()
PHOTOS = {
    "wide": COFFEE,
    "tall": COFFEE.transpose(1, 0, 2)[:333, :201],
    "grid": COFFEE[:320:4, :320:4],
    "small": COFFEE[::9, ::9],
    "strip": COFFEE[::20],
    "pixel": COFFEE[:1, :1],
}


def build_untrained_model(config):
    """Return a model with random heads: zero heads give a constant map, which any export would match."""
    network = build_network(config)
    generator = torch.Generator().manual_seed(0)
    head_parameters = [
        parameter for name, parameter in network.named_parameters() if name.startswith(("probe", "pyr", "corr"))
    ]
    square = torch.from_numpy(resize_to_grid(COFFEE, GRID_SIZE)).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        for parameter in head_parameters:
            parameter.normal_(std=0.05, generator=generator)
        median_logit = network.compute_logits(square).median()
        (network.pyramid[0] if config.kind == "deeplab" else network.probe).bias -= median_logit
    network.mean_field_config = MeanFieldConfig((4, 1), 1, 0.7)  # the same operations, in a graph that converts faster
    return Model(network, GRID_SIZE)


@pytest.fixture(scope="module", params=CONFIGS)
def exported_model(request, tmp_path_factory):
    model, path = build_untrained_model(CONFIGS[request.param]), tmp_path_factory.mktemp("onnx") / "model.onnx"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(devices, "supports_bf16", lambda device_type: True)
        onnx_export.write_onnx(model, path)
    return model, path


def test_onnx_maps_match_the_model_at_any_size(exported_model, monkeypatch):
    model, path = exported_model
    monkeypatch.setattr(devices, "supports_bf16", lambda device_type: False)
    onnx_model = OnnxModel.load(path)
    predictions = {name: model.predict(pixels, "fast") for name, pixels in PHOTOS.items()}
    assert predictions["wide"].map.std() > 0.02
    for name, expected in predictions.items():
        saliency_map, confidence, _ = astuple(onnx_model.predict(PHOTOS[name]))
        assert (saliency_map.dtype, saliency_map.shape) == (np.float32, PHOTOS[name].shape[:2])
        assert np.abs(saliency_map - expected.map).mean() < 0.0002, name
        assert confidence == pytest.approx(expected.confidence, abs=0.002), name


def test_export_is_one_valid_fp32_file_on_bf16_hardware(exported_model):
    _, path = exported_model
    graph = onnx.load(path).graph
    onnx.checker.check_model(path)
    assert list(path.parent.iterdir()) == [path]
    assert onnx.TensorProto.BFLOAT16 not in {
        *(value.type.tensor_type.elem_type for value in graph.value_info),
        *(tensor.data_type for tensor in graph.initializer),
    }


def test_export_contains_no_local_path(exported_model):
    content = exported_model[1].read_bytes()
    for source_path in (
        Path(onnx_export.__file__).parent,
        Path(torch.__file__).parent,
        exported_model[1].parent,
        "onnx_export.py",
    ):
        assert str(source_path).encode() not in content


def test_export_rejects_weights_above_max_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "MAX_BYTES", 1000)
    with pytest.raises(LearnerError, match="too large"):
        onnx_export.write_onnx(build_untrained_model(CONFIGS["deeplab"]), tmp_path / "model.onnx")


def test_segmentation_export_also_outputs_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "supports_bf16", lambda device_type: False)
    network = build_network(NetworkConfig("ucf", "vgg16.tv_in1k", 32, task="segmentation", classes=4, width=0.125))
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1  # with the batch statistics, the predicted class varies between pixels
    network.train()(torch.rand(8, 3, 32, 32, generator=torch.Generator().manual_seed(0)))
    model = Model(network.eval(), GRID_SIZE)
    onnx_export.write_onnx(model, tmp_path / "model.onnx")
    saliency_map, _, classes = astuple(OnnxModel.load(tmp_path / "model.onnx").predict(COFFEE))
    expected = model.predict(COFFEE)
    assert len(np.unique(classes)) > 1 and (classes == expected.classes).mean() > 0.99
    assert np.abs(saliency_map - expected.map).mean() < 0.002
