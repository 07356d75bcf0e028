"""`unsal.plot_photo` and `unsal.open_store`, on a trained workspace."""

import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

import unsal
from unsal.storage.errors import InputError
from unsal.storage.run_records import find_finished_run
from unsal.storage.workspace import Workspace


def test_panels_show_the_stored_maps(finished):
    store = unsal.open_store(finished)
    run = store["runs"][store.attrs["default_run"]].to_dataset().sel(image="coffee.png")
    labels = store["labels"].to_dataset().sel(image="coffee.png")
    rounds = [run.sel(round=number) for number in run["round"].values]
    round_maps = [maps[field] for maps in rounds for field in ("refined", "prediction", "variance")]
    figure = unsal.plot_photo(finished, "coffee")
    panels = [axes for axes in figure.axes if axes.images]
    titles = [axes.get_title().partition(",")[0] for axes in panels]
    assert titles == ["photo", "RBD", "DSR", "MC", "HS", *["label", "prediction", "variance"] * len(rounds)]
    for axes, expected in zip(panels, [labels.photo, *labels.noisy, *round_maps], strict=True):
        np.testing.assert_array_equal(axes.images[0].get_array(), expected)
    pyplot.close(figure)
    with pytest.raises(InputError, match=r"No photo .* 'cofee\.png'.* such as coffee\.png"):
        unsal.plot_photo(finished, "cofee.png")


def test_test_set_has_its_true_masks_and_the_scores_behind_the_table(finished):
    record, store = find_finished_run(Workspace.from_path(finished)), unsal.open_store(finished)
    assert list(store[f"evaluation/{record.name}"].children) == ["sets"]  # the training photos have no masks
    scores = store[f"evaluation/{record.name}/sets/shapes"]
    for metric in ("adaptive_f", "mae"):
        expected = [set_scores.metrics[metric] for set_scores in record.sets["shapes"].rounds.values()]
        np.testing.assert_allclose(scores[metric].mean("image"), expected, rtol=1e-5)
    truth = np.asarray(Image.open(finished.parent / "shapes/masks/001.png").resize((336, 336))) / 255
    assert np.abs(scores.truth.sel(image="images/001.jpg").values - truth).mean() < 0.01
