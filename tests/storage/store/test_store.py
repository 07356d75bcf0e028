import numpy as np
import pytest
import xarray
import zarr
from matplotlib import pyplot

from unsal.storage.errors import InputError
from unsal.storage.store import layout
from unsal.storage.store.evaluation import ScoreStore, get_set_group
from unsal.storage.store.labels import LabelStore, PhotoEntry
from unsal.storage.store.rounds import RoundStore

GRID_SIZE = 4


def open_datatree(location):
    return xarray.open_datatree(location, engine="zarr", consolidated=False)


def assign_photos(location, contents):
    """Assign rows to `contents`, which maps each photo name to a number from 1 to 254 that represents its content."""
    labels = LabelStore.open_or_create(location, GRID_SIZE, ["a", "b"], "version")
    return labels, labels.assign_rows(
        [PhotoEntry(str(content), name, "train", 3, 5) for name, content in contents.items()]
    )


def label_pending_rows(labels, pending):
    for shard in layout.list_shards(len(labels.read_entries())):
        levels = {row: int(entry.digest) for row, entry in pending.items() if row in shard}
        photos = {row: np.full((GRID_SIZE, GRID_SIZE, 3), level, np.uint8) for row, level in levels.items()}
        labels.write_shard({row: (photo, photo.T[:2] / np.float32(254)) for row, photo in photos.items()})
        labels.mark_done(list(levels))


def assert_store_contents(location, contents):
    labels = open_datatree(location)["labels"]
    assert sorted(labels.image.values) == sorted(contents) and labels.done.all()
    expected = np.array([contents[name] for name in labels.image.values])
    np.testing.assert_array_equal(labels.photo[:, 0, 0, 0], expected)
    np.testing.assert_allclose(labels.noisy[:, 1, 2, 3], expected / 254)


@pytest.mark.filterwarnings("error")
def test_unlabelled_rows_read_as_nan(tmp_path):
    labels, pending = assign_photos(tmp_path, {"a": 254, "b": 2})
    label_pending_rows(labels, {0: pending[0]})
    noisy = open_datatree(tmp_path)["labels"].noisy
    assert noisy.sel(image="a").min() == pytest.approx(1) and noisy.sel(image="b").isnull().all()
    assert np.isnan(labels.read_noisy_maps([1])).all()


@pytest.mark.integration
@pytest.mark.parametrize("seed", range(3))
def test_changed_photos_keep_their_maps_and_only_new_content_is_pending(tmp_path, seed):
    random = np.random.default_rng(seed)
    for _ in range(5):
        numbers = random.integers(1, 60, random.integers(1, 70))
        contents = {f"{random.integers(3)}/{index}": int(number) for index, number in enumerate(numbers)}
        labels, pending = assign_photos(tmp_path, contents)
        assert all(np.isnan(labels.read_noisy_maps([row])).all() for row in pending)
        label_pending_rows(labels, pending)
        assert_store_contents(tmp_path, contents)
    renamed = {f"new {name}": content for name, content in contents.items()}
    labels, pending = assign_photos(tmp_path, renamed | {"added": 200})
    assert [entry.image for entry in pending.values()] == ["added"]
    label_pending_rows(labels, pending)
    subset = dict(list(renamed.items())[::3]) | {"added": 200, "copy": 200}
    assert not assign_photos(tmp_path, subset)[1]
    assert_store_contents(tmp_path, subset)


@pytest.mark.integration
@pytest.mark.parametrize("write_count", range(7))
def test_assign_rows_recovers_from_a_crash(tmp_path, monkeypatch, write_count):
    label_pending_rows(*assign_photos(tmp_path, {"a": 1, "b": 2, "c": 3, "d": 4}))
    contents, write_column, permitted_writes = {"b": 5, "d": 4, "z": 1}, layout.write_column, iter(range(write_count))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(layout, "write_column", lambda *arguments: (next(permitted_writes), write_column(*arguments)))
        assign_photos(tmp_path, contents)
    contents |= {"e": 6, "f": 7}
    label_pending_rows(*assign_photos(tmp_path, contents))
    assert_store_contents(tmp_path, contents)


def test_the_variance_keeps_small_values_and_later_rounds_read_as_nan(tmp_path):
    variance = np.geomspace(1e-12, 1, 2 * GRID_SIZE**2, dtype=np.float32).reshape(2, GRID_SIZE, GRID_SIZE)
    rounds = RoundStore.create(tmp_path, "run", {"image": ["a", "b"]})
    rounds.resize_rounds(1)
    rounds.write_shard(1, range(2), {"variance": variance, "prediction": variance, "trust": np.float32([0.5, 1])})
    rounds.resize_rounds(2)
    run = open_datatree(tmp_path)["runs/run"]
    np.testing.assert_allclose(run.variance.sel(round=1), variance, rtol=0.004)
    np.testing.assert_allclose(run.prediction.sel(round=1), variance, atol=0.002)
    assert all(run[name].sel(round=2).isnull().all() for name in ("variance", "prediction", "trust"))


@pytest.mark.integration
def test_plain_xarray_plot_is_upright_and_labelled(tmp_path):
    labels, _ = assign_photos(tmp_path, {"a": 1})
    noisy_maps = np.zeros((2, GRID_SIZE, GRID_SIZE), np.float32)
    noisy_maps[:, 0, 0] = 1
    labels.write_shard({0: (np.zeros((GRID_SIZE, GRID_SIZE, 3), np.uint8), noisy_maps)})
    grid = open_datatree(tmp_path)["labels"].noisy.sel(image="a").plot(col="labeller", cmap="gray")
    grid.fig.canvas.draw()
    pixels, axes = np.asarray(grid.fig.canvas.buffer_rgba())[::-1, :, 0], grid.axs[0, 0]
    corners = axes.transAxes.transform([(0.1, 0.9), (0.1, 0.1), (0.9, 0.9)]).astype(int)  # top left first
    assert [pixels[y, x] for x, y in corners] == [255, 0, 0]
    assert (axes.get_title(), grid.cbar.ax.get_ylabel()) == ("labeller = a", "noisy saliency")
    pyplot.close(grid.fig)


@pytest.mark.integration
def test_scores_survive_a_rename_and_are_dropped_when_the_truths_change(tmp_path):
    def open_scores(fingerprint, names):
        truths = [np.ones((2, 2), np.float32), None]
        return ScoreStore.open_or_create(tmp_path, path, fingerprint, {"image": names}, truths.__getitem__, 2)

    path = "run/" + get_set_group("../zarr.json")
    open_scores("first", ["a", "b"]).write_scores(2, [{"mae": 0.25}, {}])
    assert open_scores("first", ["renamed", "b"]).scored_rounds == [2]
    group = open_datatree(tmp_path)["evaluation/run/sets/%2E%2E%2Fzarr%2Ejson"]
    np.testing.assert_array_equal(group.mae.sel(image=["renamed", "b"]), [[np.nan, np.nan], [0.25, np.nan]])
    np.testing.assert_allclose(group.truth[:, 0, 0], [1, np.nan])
    assert not open_scores("second", ["a", "b"]).arrays


def test_newer_format_is_rejected_with_its_version(tmp_path):
    zarr.open_group(tmp_path).attrs["unsal_format"] = 99
    with pytest.raises(InputError, match="format 99"):
        layout.open_store(tmp_path, writable=True)


def test_variance_ties_round_away_from_zero(tmp_path):
    """Rounding them to even, as numcodecs' BitRound does, would change stored values."""
    rounds = RoundStore.create(tmp_path, "run", {"image": ["a"]})
    rounds.resize_rounds(1)
    rounds.write_shard(1, range(1), {"variance": np.full((1, 1, 1), 1 + 2**-8, np.float32)})
    assert rounds.read_rows("variance", 1, [0]).item() == 1 + 2**-7
