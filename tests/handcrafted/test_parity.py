"""Agreement with the maps of the authors' code, and with published accuracy."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

from unsal.handcrafted import compute_saliency_maps

PUBLISHED_DUTS_MAE = {"rbd": 0.153, "dsr": 0.148, "mc": 0.199, "hs": 0.243}


@pytest.fixture(scope="module")
def benchmark_script():
    return run_path(str(Path(__file__).parents[2] / "benchmarks" / "labellers.py"))


def test_maps_correlate_with_reference_maps(data, benchmark_script):
    correlations = benchmark_script["compute_correlations"](data)
    assert correlations["rbd"] >= 0.93
    assert correlations["dsr"] >= 0.97
    assert correlations["mc"] >= 0.95


def test_mae_on_a_duts_sample_is_close_to_the_published_mae(data, benchmark_script):
    errors, read_rgb = [], benchmark_script["read_rgb"]
    for path in sorted((data / "DUTS-TE" / "DUTS-TE-Image").glob("*.jpg"))[::6]:
        true_mask = read_rgb(data / "DUTS-TE" / "DUTS-TE-Mask" / f"{path.stem}.png")[..., 0] > 128
        maps = compute_saliency_maps(read_rgb(path), PUBLISHED_DUTS_MAE)
        errors.append([np.abs(saliency_map - true_mask).mean() for saliency_map in maps.values()])
    assert np.mean(errors, axis=0) == pytest.approx(list(PUBLISHED_DUTS_MAE.values()), abs=0.04)
