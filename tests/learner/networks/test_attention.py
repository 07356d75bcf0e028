import pytest
import torch
from timm.layers import Attention as TimmAttention
from torch.nn import functional

from unsal.learner.networks.attention import Attention, attend_in_chunks


@pytest.mark.parametrize("token_count", [1, 17, 330, 500, 730])  # from one chunk to one head per thread
def test_chunked_attention_matches_torch_in_output_and_gradient(token_count):
    inputs = torch.randn(3, 2, 3, token_count, 8, generator=torch.Generator().manual_seed(token_count)).requires_grad_()
    actual, expected = attend_in_chunks(*inputs), functional.scaled_dot_product_attention(*inputs)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in (actual, expected)))


@pytest.mark.parametrize(("use_bf16", "tolerance"), [(False, 1e-6), (True, 0.005)])
def test_attention_matches_the_timm_layer(use_bf16, tolerance):
    torch.manual_seed(0)
    timm_attention, tokens = TimmAttention(48, 3, qkv_bias=True), torch.randn(2, 30, 48)
    attention = Attention(timm_attention.qkv, timm_attention.proj, timm_attention.num_heads)
    with torch.autocast("cpu", enabled=use_bf16):
        actual = attention(tokens)
    assert attention.state_dict().keys() == timm_attention.state_dict().keys()
    torch.testing.assert_close(actual.float(), timm_attention(tokens), atol=tolerance, rtol=0)
