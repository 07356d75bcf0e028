"""Self-attention that is fast in bf16 on a CPU, where torch's own kernel is slower than in fp32."""

import torch
from torch import Tensor, nn
from torch.nn import functional

SCORES_PER_THREAD = 2**19  # attention scores that fit in one core's cache


class Attention(nn.Module):
    """Replaces the attention of a timm block, with the same parameter names."""

    def __init__(self, qkv: nn.Linear, proj: nn.Linear, head_count: int) -> None:
        super().__init__()
        self.qkv, self.proj, self.head_count = qkv, proj, head_count

    def forward(self, tokens: Tensor, **_masking: object) -> Tensor:
        query, key, value = self.qkv(tokens).unflatten(2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        is_cpu_bf16 = query.is_cpu and query.dtype == torch.bfloat16
        attend = attend_in_chunks if is_cpu_bf16 else functional.scaled_dot_product_attention
        return self.proj(attend(query, key, value).transpose(1, 2).flatten(2))


def attend_in_chunks(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute attention by matrix products, a few heads at a time. Each input is (photo, head, token, channel)."""
    *_, token_count, channel_count = query.shape
    chunk_size = max(1, SCORES_PER_THREAD // token_count**2) * torch.get_num_threads()
    chunks = (tensor.flatten(0, 1).split(chunk_size) for tensor in (query * channel_count**-0.5, key, value))
    outputs = [(queries @ keys.mT).softmax(dim=-1) @ values for queries, keys, values in zip(*chunks, strict=True)]
    return torch.cat(outputs).view(query.shape)
