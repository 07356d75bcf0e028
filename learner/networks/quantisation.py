"""The blocks of a DINOv2 encoder as an ONNX Runtime graph with 8-bit matrix products, for a CPU without bf16.

The graph is built from the weights directly, since tracing the blocks with torch.onnx takes many seconds.
"""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from unsal.learner.onnx_runtime import create_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MAX_WEIGHT = 63  # AVX2 adds pairs of products in 16 bits, which larger weights would overflow
ONNX_OPSET, ONNX_IR_VERSION = 20, 10
RUNTIME_DOMAIN = "com.microsoft"


class QuantisedBlocks:
    """Runs timm's `blocks` without gradients. Their weights must not change after the first call."""

    def __init__(self, blocks: Sequence[nn.Module]) -> None:
        self.blocks = blocks
        self._sessions: dict[int, InferenceSession] = {}  # by thread count, which a session cannot change
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process builds its own sessions."""
        return type(self), (self.blocks,)

    def __call__(self, tokens: Tensor) -> list[Tensor]:
        """Return the output of each block for float32 `tokens` (photo, token, channel)."""
        with self._lock:
            if (thread_count := torch.get_num_threads()) not in self._sessions:
                self._sessions[thread_count] = _create_session(self.blocks, thread_count)
        # The activations' scale is that of the whole input, so a batch would make a photo depend on its neighbours.
        outputs = [self._sessions[thread_count].run(None, {"tokens": photo.numpy()}) for photo in tokens.split(1)]
        return [torch.from_numpy(np.concatenate(block_outputs)) for block_outputs in zip(*outputs, strict=True)]


def is_quantisable(block: Any) -> bool:
    """Return whether the graph implements `block`. The giant DINOv2 has a gated MLP, which it does not."""
    return bool(block.mlp.fc1.out_features == block.mlp.fc2.in_features)


class _GraphBuilder:
    """Collects ONNX nodes and weights. Values are identified by their names."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: dict[str, np.ndarray] = {}

    def add_node(self, operator: str, *inputs: str | Tensor, output_count: int = 1, **attributes: Any) -> list[str]:
        from onnx.helper import make_node

        outputs = [f"{operator}_{len(self.nodes)}_{index}" for index in range(output_count)]
        names = [value if isinstance(value, str) else self.add_weight(value) for value in inputs]
        self.nodes.append(make_node(operator, names, outputs, **attributes))
        return outputs

    def add_weight(self, tensor: Tensor) -> str:
        self.weights[name := f"weight_{len(self.weights)}"] = tensor.detach().contiguous().numpy()
        return name

    def add_linear(self, tokens: str, weight: Tensor, bias: Tensor) -> str:
        """Quantise `weight` (output, input) with a scale for each output channel."""
        scale = weight.abs().amax(dim=1).clamp(min=1e-12) / MAX_WEIGHT
        levels = (weight / scale[:, None]).round_().to(torch.int8)
        return self.add_node("DynamicQuantizeMatMul", tokens, levels.T, scale, "", bias, domain=RUNTIME_DOMAIN)[0]

    def add_normalised_linear(self, tokens: str, norm: nn.LayerNorm, linear: nn.Linear) -> str:
        """Move the norm's gain into the weights, which evens out the channels that share the activations' scale."""
        (tokens,) = self.add_node("LayerNormalization", tokens, torch.ones_like(norm.weight), epsilon=norm.eps)
        return self.add_linear(tokens, linear.weight * norm.weight, linear.bias + (linear.weight * norm.bias).sum(1))

    def add_residual(self, tokens: str, branch: str, linear: nn.Linear, layer_scale: Tensor) -> str:
        branch = self.add_linear(branch, linear.weight * layer_scale[:, None], linear.bias * layer_scale)
        return self.add_node("Add", tokens, branch)[0]

    def add_block(self, tokens: str, block: Any) -> str:
        packed = self.add_normalised_linear(tokens, block.norm1, block.attn.qkv)
        qkv = self.add_node("Split", packed, output_count=3, axis=2, num_outputs=3)
        (attended,) = self.add_node("MultiHeadAttention", *qkv, num_heads=block.attn.head_count, domain=RUNTIME_DOMAIN)
        tokens = self.add_residual(tokens, attended, block.attn.proj, block.ls1.gamma)
        (hidden,) = self.add_node("Gelu", self.add_normalised_linear(tokens, block.norm2, block.mlp.fc1))
        return self.add_residual(tokens, hidden, block.mlp.fc2, block.ls2.gamma)


@torch.no_grad()
def _create_session(blocks: Sequence[nn.Module], thread_count: int) -> "InferenceSession":
    from onnx import TensorProto, helper, numpy_helper

    builder, names = _GraphBuilder(), ["tokens"]
    for block in blocks:
        names.append(builder.add_block(names[-1], block))
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "token", "channel"]) for name in names]
    weights = [numpy_helper.from_array(array, name) for name, array in builder.weights.items()]
    model = helper.make_model(
        helper.make_graph(builder.nodes, "blocks", values[:1], values[1:], weights),
        opset_imports=[helper.make_opsetid("", ONNX_OPSET), helper.make_opsetid(RUNTIME_DOMAIN, 1)],
        ir_version=ONNX_IR_VERSION,
    )
    return create_session(model.SerializeToString(), thread_count)
