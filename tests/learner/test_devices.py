import pytest
import torch

from unsal.learner import devices


@pytest.mark.skipif(torch.cuda.is_available(), reason="simulates a GPU on which no kernel runs")
def test_auto_falls_back_from_a_gpu_that_torch_cannot_use(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "is_cuda_usable", devices.is_cuda_usable.__wrapped__)
    assert devices.select_device("auto").type != "cuda"
    assert "cannot use the NVIDIA GPU" in caplog.text
