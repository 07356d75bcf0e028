import pytest
import torch

from unsal.learner.data.dataset import DeviceDataset


@pytest.fixture(scope="session")
def draw_square_on_grey():
    """A function that returns a photo (1, 3, side, side) of a red square on grey, and its mask."""

    def draw_square(side):
        mask = torch.zeros(1, 1, side, side)
        mask[..., side // 4 : side * 5 // 8, side // 4 : side * 5 // 8] = 1
        return torch.lerp(torch.tensor(0.5), torch.tensor([0.9, 0.1, 0.1]).view(3, 1, 1), mask), mask

    return draw_square


@pytest.fixture(scope="session")
def create_dataset():
    """A function that wraps arrays, by field name, as a data set on the CPU."""

    def wrap_arrays(arrays):
        def read_rows(rows, fields):
            return {field: arrays[field][list(rows)] for field in fields}

        return DeviceDataset(read_rows, len(arrays["photo"]), torch.device("cpu"))

    return wrap_arrays
