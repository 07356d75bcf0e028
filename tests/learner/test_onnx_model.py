import numpy as np
import onnx
import pytest
from onnx import TensorProto, parser

from unsal.learner.errors import LearnerError
from unsal.learner.onnx_model import OnnxModel, is_onnx_file, read_onnx_task

PHOTO = np.random.default_rng(0).integers(0, 256, (5, 7, 3), dtype=np.uint8)
GRAPH = """
<ir_version: 10, producer_name: "pytorch", opset_import: ["": 18, "com.microsoft": 1]>
brightness (uint8[height, width, 3] photo) => (float[height, width] map, float confidence)
<float scale = {255}, int64[1] axes = {2}>
{
    pixels = Cast<to = 1>(photo)
    levels = ReduceMax<keepdims = 0>(pixels, axes)
    map = Div(levels, scale)
    confidence = Constant<value = float {0.5}>()
}
"""


@pytest.fixture
def path(tmp_path):
    onnx.save(parser.parse_model(GRAPH), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_prediction_has_the_outputs_of_the_graph(path):
    prediction = OnnxModel.load(path).predict(PHOTO[:, ::-1])
    np.testing.assert_allclose(prediction.map, PHOTO[:, ::-1].max(axis=2) / 255, atol=1e-6)
    assert (prediction.confidence, prediction.classes, read_onnx_task(path)) == (0.5, None, "saliency")


def test_format_is_detected_without_the_suffix(path, model_path):
    assert is_onnx_file(path.rename(path.with_suffix(".safetensors")))
    assert not is_onnx_file(model_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("photo", "input", "expected the input photo"),
        ("uint8[", "float[", "expected the input photo"),
        ("Div(levels, scale)", "com.microsoft.Gelu(levels)", "non-standard operator 'Gelu'"),
        ("Div(levels, scale)", "Transpose(levels)", "the photo's size"),
        ("Div", "Unknown", "Unknown"),
    ],
)
def test_other_graphs_are_rejected_in_one_line(path, capfd, old, new, cause):
    onnx.save(parser.parse_model(GRAPH.replace(old, new)), path)
    with pytest.raises(LearnerError, match=f"^[^\n]*is not from 'unsal export onnx'.*{cause}.*$"):
        OnnxModel.load(path).predict(PHOTO)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("byte_count", [0, 1, 100])
def test_truncated_file_is_rejected(path, byte_count):
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(LearnerError, match="damaged"):
        OnnxModel.load(path)


@pytest.mark.parametrize("is_attribute", [False, True])
def test_external_data_is_rejected(path, monkeypatch, is_attribute):
    monkeypatch.chdir(path.parent)
    np.float32(1).tofile("other.bin")
    model = onnx.load(path)
    tensor = model.graph.node[-1].attribute[0].t if is_attribute else model.graph.initializer[0]
    tensor.ClearField("float_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="other.bin")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(LearnerError, match="data in another file"):
        OnnxModel.load(path)


def test_gpu_is_rejected(path):
    with pytest.raises(LearnerError, match="only on the CPU"):
        OnnxModel.load(path, "cuda")
