from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from unsal.learner import adaptation
from unsal.learner.data.dataset import DeviceDataset
from unsal.learner.methods.adaptation import Adaptation
from unsal.learner.networks import Network, NetworkConfig

RED, BLUE = 0, 2
SIZE, PHOTO_COUNT = 8, 12


class ColourNetwork(Network):
    """A linear function of each pixel's colour, which initially finds red."""

    def __init__(self):
        super().__init__(NetworkConfig("colour", "", SIZE))
        self.backbone, self.head = nn.Identity(), nn.Conv2d(3, 1, 1)
        self.head.weight.data = torch.tensor([12.0, 0, 0]).view(1, 3, 1, 1)
        self.head.bias.data.fill_(-6)

    def forward(self, photo):
        return self.head(photo)


def create_adapter(corrected_channel, corrected_count, seed=0):
    """Each pixel is red, green or blue. The pseudo-labels are red, and the corrections `corrected_channel`."""
    channels = np.random.default_rng(seed).integers(3, size=(PHOTO_COUNT, SIZE, SIZE))
    labels = (channels == RED).astype(np.float32)
    labels[:corrected_count] = channels[:corrected_count] == corrected_channel
    arrays = {"photo": 255 * np.eye(3, dtype=np.uint8)[channels], "refined": labels}
    dataset = DeviceDataset(
        lambda rows, fields: {field: arrays[field][list(rows)] for field in fields}, PHOTO_COUNT, torch.device("cpu")
    )
    rows = list(range(PHOTO_COUNT))
    return adaptation.Adapter(Adaptation(), dataset, rows[:corrected_count], rows[corrected_count:], (seed,))


@pytest.fixture(autouse=True)
def _raise_learning_rate(monkeypatch):
    monkeypatch.setattr(adaptation, "SCHEDULE", replace(adaptation.SCHEDULE, learning_rate=8))


def test_corrections_of_another_target_replace_the_pseudo_labels():
    _, validation = create_adapter(BLUE, 5).train_with_validation(network := ColourNetwork(), range(5))
    assert (validation.correction_count, validation.keeps_pseudo_labels, validation.is_worse) == (2, False, False)
    assert validation.parent_iou < 0.05 and validation.iou > 0.9
    assert network.head.weight.argmax() == BLUE and not network.config.enhances_ridges


def test_two_corrections_cannot_replace_the_pseudo_labels():
    _, validation = create_adapter(BLUE, 2).train_with_validation(network := ColourNetwork(), range(2))
    assert validation.keeps_pseudo_labels
    assert network.head.weight.argmax() == RED and network.config.enhances_ridges


@pytest.mark.parametrize(
    ("channel", "corrected_count", "new_rows"),
    [(RED, 4, range(4)), (BLUE, 1, range(1))],
    ids=["accepted masks", "a single correction"],
)
def test_nothing_is_held_out(channel, corrected_count, new_rows):
    losses, validation = create_adapter(channel, corrected_count).train_with_validation(ColourNetwork(), new_rows)
    assert len(losses) == 1 and validation is None


@pytest.mark.parametrize("seed", range(3))
def test_only_a_new_correction_is_held_out_and_it_is_not_trained_on(seed, monkeypatch):
    trained_rows = set()
    monkeypatch.setattr(adaptation, "train_network", lambda *arguments, **_: trained_rows.update(arguments[4]))
    _, validation = create_adapter(BLUE, 5, seed).train_with_validation(ColourNetwork(), [3])
    assert validation.correction_count == 1
    assert trained_rows == set(range(PHOTO_COUNT)) - {3}
