import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from unsal.learner.batching import CallCombiner, ShrinkingBatches
from unsal.learner.data.dataset import DeviceDataset


def test_batches_shrink_after_an_out_of_memory_error_and_stay_small():
    attempts = []

    def sum_at_most_two(items):
        attempts.append(len(items))
        if len(items) > 2:
            raise torch.OutOfMemoryError
        return sum(items)

    assert ShrinkingBatches(sum_at_most_two, 8)(range(9)) == [1, 5, 9, 13, 8]
    assert attempts == [8, 4, 2, 2, 2, 2, 1]
    with pytest.raises(torch.OutOfMemoryError):
        ShrinkingBatches(lambda items: sum_at_most_two(3 * list(items)), 4)(range(4))


def test_concurrent_calls_are_combined_and_get_their_own_results():
    batch_sizes, barrier = [], threading.Barrier(8)

    def negate(items):
        batch_sizes.append(len(items))
        while sum(batch_sizes) + len(combiner._waiting) < 8:
            threading.Event().wait(0.001)
        return [-item for item in items]

    def call(item):
        barrier.wait()
        return combiner(item)

    combiner = CallCombiner(negate)
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(call, range(8))) == [-item for item in range(8)]
    assert sum(batch_sizes) == 8 and len(batch_sizes) <= 2
    with pytest.raises(ZeroDivisionError):
        CallCombiner(lambda items: [1 / item for item in items])(0)


@pytest.mark.parametrize("max_bytes", [0, 70 * 48, 10**6])
def test_resident_and_streamed_batches_equal_the_stored_values(max_bytes):
    generator, reads = np.random.default_rng(0), []
    arrays = {
        "photo": generator.integers(256, size=(70, 4, 4, 3), dtype=np.uint8),
        "noisy": generator.integers(255, size=(70, 2, 4, 4), dtype=np.uint8) / np.float32(254),
        "last_variance": torch.from_numpy(generator.random((70, 4, 4)) / 1000).bfloat16().float().numpy(),
        "truth": generator.random((70, 4, 4), np.float32),
    }

    def read_rows(rows, fields):
        reads.extend(fields)
        return {field: arrays[field][list(rows)] for field in fields}

    dataset, rows = DeviceDataset(read_rows, 70, torch.device("cpu"), max_bytes), [69, 3, 33, 3]
    assert dataset.load_fields(arrays) == (max_bytes == 10**6)
    reads.clear()
    batch = dataset.get_batch(rows, list(arrays))
    assert reads == list(arrays)[{0: 0, 70 * 48: 1, 10**6: 4}[max_bytes] :]
    np.testing.assert_array_equal(batch["photo"], arrays["photo"][rows].transpose(0, 3, 1, 2) / np.float32(255))
    for field in ("noisy", "last_variance", "truth"):
        np.testing.assert_array_equal(batch[field].squeeze(1), arrays[field][rows])

    arrays["truth"] = np.ones_like(arrays["truth"])
    dataset.release_fields(["truth"])
    assert dataset.get_batch(rows, ["truth"])["truth"].min() == 1
